//! A stored value goes only to the versions of a server that it was given for.

use crate::support::World;

/// `shop` and `ops` both list the stored `db`, and share its token.
fn sharing_projects() -> (World, World) {
    let shop = World::with_programs();
    let ops = shop.enter("ops");
    shop.ok("add db -a claude -e API_TOKEN=dev-secret -e LEVEL=dev -- show");
    shop.ok("init");
    ops.ok("add db -a claude");
    ops.ok("init");
    (shop, ops)
}

const DEV: &str = "args= token=dev-secret level=dev";

#[test]
fn a_value_that_comes_with_a_new_launch_reaches_no_project_with_the_old_one() {
    for command in [
        "edit db -e API_TOKEN=prod-secret -e LEVEL=prod",
        "add db -a claude -f -e API_TOKEN=prod-secret -e LEVEL=prod",
        "add db -a claude -f -e API_TOKEN=prod-secret -e LEVEL=prod -- show",
        "install -f --name db -e API_TOKEN=prod-secret -e LEVEL=prod -- show",
    ] {
        let (shop, ops) = sharing_projects();
        ops.ok(command).hides("changes a value");
        ops.ok("deploy db");
        assert_eq!(
            ops.received("db"),
            "args= token=prod-secret level=prod",
            "{command}"
        );
        assert_eq!(shop.received("db"), DEV, "{command}");
    }
}

#[test]
fn a_new_value_reaches_the_versions_that_start_alike_and_names_the_others() {
    let (shop, ops) = sharing_projects();
    ops.pipe("secret set db API_TOKEN", "rotated")
        .exits(0)
        .says("changes a value of `db` for");
    assert_eq!(shop.received("db"), "args= token=rotated level=dev");
    ops.pipe("secret set db API_TOKEN", "dev-secret").exits(0);

    ops.ok("edit db -e LEVEL=prod");
    ops.pipe("secret set db API_TOKEN", "prod-secret")
        .exits(0)
        .says("keeps its value there")
        .hides("changes a value");
    assert_eq!(ops.received("db"), "args= token=prod-secret level=prod");
    assert_eq!(shop.received("db"), DEV);

    ops.pipe("secret set db API_TOKEN --all", "common")
        .exits(0)
        .says("changes a value");
    assert_eq!(ops.received("db"), "args= token=common level=prod");
    assert_eq!(shop.received("db"), "args= token=common level=dev");
}

#[test]
fn removing_a_value_leaves_those_of_other_versions() {
    let (shop, ops) = sharing_projects();
    ops.ok("edit db -e API_TOKEN=prod-secret -e LEVEL=prod");
    ops.ok("secret list").prints("2 values");
    ops.ok("secret remove db API_TOKEN").says("--all");
    ops.fails("run db");
    assert_eq!(shop.received("db"), DEV);

    ops.fails("secret remove db API_TOKEN")
        .says("other versions");
    ops.ok("secret remove db API_TOKEN --all");
    ops.ok("secret list").says("No secret");
}

#[test]
fn a_project_with_its_own_value_keeps_the_server_that_it_was_given_for() {
    for command in [
        "edit db -- https://new.example",
        "edit db -- https://old.example:8443",
        "edit db -e DB_HOST=new.example",
        "add db -a claude -f -- show https://new.example",
        "add db -a claude -f -e API_TOKEN=new-secret -- other",
    ] {
        let shop = World::with_programs();
        let ops = shop.enter("ops");
        shop.ok("add db -a claude -e API_TOKEN=shop-secret -- show https://old.example");
        ops.ok("add db -a claude --var API_TOKEN=ops-secret");
        shop.ok(command)
            .says("keeps the earlier `db`")
            .hides("This changes");
        shop.ok("deploy --refresh --all");
        assert_eq!(
            ops.received("db"),
            "args=https://old.example token=ops-secret level=",
            "{command}"
        );
        ops.ok("remove db --local");
        assert_eq!(ops.received("db"), shop.received("db"));
    }
}

#[test]
fn a_project_with_its_own_value_follows_a_change_that_names_no_new_host() {
    let shop = World::with_programs();
    let ops = shop.enter("ops");
    shop.ok("add db -a claude -e API_TOKEN=shop-secret -- show");
    ops.ok("add db -a claude --var API_TOKEN=ops-secret");
    shop.ok("edit db -e LEVEL=debug").says("This changes");
    assert_eq!(ops.received("db"), "args= token=ops-secret level=debug");
}

#[test]
fn replacing_a_server_says_that_its_value_is_deleted() {
    let world = World::with_programs();
    world.ok("add db -a claude -e API_TOKEN=secret -- show");
    world
        .ok("add db -a claude -y -- other")
        .says("API_TOKEN for the earlier `db` is deleted");
}

#[test]
fn uninstall_keeps_a_value_only_while_some_list_may_need_it() {
    let (shop, ops) = sharing_projects();
    shop.ok("uninstall db")
        .says("ops`")
        .says("secret remove db API_TOKEN");
    assert_eq!(ops.received("db"), DEV);
    shop.ok("undo");

    shop.ok("remove db --all");
    shop.ok("uninstall db").hides("stays");
    shop.ok("secret list").says("No secret");
}

#[test]
fn global_sets_the_stores_value_for_a_server_that_only_a_list_has() {
    let world = World::with_programs();
    world.write(
        "mcpsmgr.toml",
        "agents = ['claude-code']\n[servers.db]\ncommand = 'show'\nenv = { API_TOKEN = '${API_TOKEN}' }\nsecrets = ['API_TOKEN']",
    );
    world.ok("sync -y --var API_TOKEN=first");
    world
        .pipe("secret set db API_TOKEN --local", "mine")
        .exits(0);
    world
        .pipe("secret set db API_TOKEN --global", "second")
        .exits(0);
    assert_eq!(world.received("db"), "args= token=mine level=");
    world.ok("secret remove db API_TOKEN");
    assert_eq!(world.received("db"), "args= token=second level=");
}

#[test]
fn global_does_not_send_this_projects_own_value_to_a_new_host() {
    let shop = World::with_programs();
    let ops = shop.enter("ops");
    shop.ok("add db -a claude -e API_TOKEN=shop-secret -- show");
    ops.ok("add db -a claude --var API_TOKEN=ops-secret");
    ops.ok("edit db --global -e API_TOKEN=new-secret -- https://new.example");
    assert_eq!(ops.received("db"), "args= token=ops-secret level=");
    assert_eq!(
        shop.received("db"),
        "args=https://new.example token=new-secret level="
    );
}
