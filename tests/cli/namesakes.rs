//! Two projects with different servers under one name, through branches, moves, renames and updates.

use std::fs;

use serde_json::json;

use crate::support::{Web, World};

const TEAMS_FILES: [&str; 3] = ["mcpsmgr.toml", "mcpsmgr.lock", ".mcp.json"];

/// `ops` has the stored `db`, and `shop` lists its own. Each has its own token.
fn shop_and_ops() -> (World, World) {
    let shop = World::with_programs().in_git();
    let ops = shop.enter("ops");
    ops.ok("add db -a claude -e API_TOKEN=ops-secret -- other");
    shop.ok("add db -a claude -y -e API_TOKEN=shop-secret -- show");
    shop.ok("init");
    (shop, ops)
}

#[track_caller]
fn assert_apart(shop: &World, ops: &World) {
    assert_eq!(shop.received("db"), "args= token=shop-secret level=");
    assert_eq!(ops.received("db"), "other args= token=ops-secret level=");
}

#[test]
fn a_project_still_counts_while_it_is_on_another_branch_or_moved() {
    let shop = World::with_programs().in_git();
    let ops = shop.enter("ops");
    shop.ok("init");
    shop.ok("add db -a claude -e API_TOKEN=dev-secret -- show");
    let feature = shop.enter("saved");
    feature.copy_from(&shop, &TEAMS_FILES);
    shop.switch_branch("plain");
    shop.write("mcpsmgr.toml", "agents = ['claude-code']")
        .ok("sync");
    ops.ok("add db -a claude --var API_TOKEN=prod-secret")
        .says("this project alone");
    shop.copy_from(&feature, &TEAMS_FILES);
    assert_eq!(shop.received("db"), "args= token=dev-secret level=");

    let blog = shop.enter("blog").in_git();
    blog.ok("add cms -a claude -e API_TOKEN=dev-secret -- show");
    fs::rename(&blog.cwd, blog.root.join("moved")).unwrap();
    ops.ok("deploy --refresh --all").says("is gone");
    ops.ok("add cms -a claude --var API_TOKEN=prod-secret");
    assert_eq!(
        shop.enter("moved").received("cms"),
        "args= token=dev-secret level="
    );
}

#[test]
fn a_project_that_lists_the_stored_server_counts_as_its_user() {
    let shop = World::with_programs();
    shop.ok("add db -a claude -- show dev");
    shop.ok("init");
    shop.enter("ops")
        .ok("add db -a claude -y -- show prod")
        .says("this project alone");
    shop.ok("deploy db -a codex");
    assert!(!shop.read("mcpsmgr.toml").contains("prod"));
}

#[test]
fn commands_about_a_listed_server_leave_a_stored_namesake_alone() {
    let (shop, ops) = shop_and_ops();
    for command in [
        "deploy db -a cursor",
        "add db -a cursor,hermes",
        "remove db -a cursor",
        "edit db --name mine",
        "undo",
        "disable db",
        "enable db",
    ] {
        shop.ok(command);
        assert_eq!(
            ops.received("db"),
            "other args= token=ops-secret level=",
            "{command}"
        );
        assert!(!shop.read("mcpsmgr.toml").contains("other"), "{command}");
    }
    shop.pipe("secret set db API_TOKEN", "shop-secret").exits(0);
    assert_apart(&shop, &ops);
}

#[test]
fn a_checkout_without_the_list_does_not_fall_back_to_the_namesake() {
    let (shop, _ops) = shop_and_ops();
    let worktree = shop.worktree("old-branch");
    worktree.copy_from(&shop, &[".mcp.json"]);
    worktree.fails("run db").says("this checkout lacks");
    worktree.fails("status --check").prints("broken");
    worktree.ok("add db -a claude");
    assert_eq!(
        worktree.received("db"),
        "other args= token=ops-secret level="
    );

    let blog = shop.enter("blog");
    blog.write(
        "mcpsmgr.toml",
        "agents = ['cursor']\n[servers.db]\ncommand = 'show'",
    )
    .ok("sync -y");
    fs::remove_file(blog.path("mcpsmgr.toml")).unwrap();
    let before = blog.read(".cursor/mcp.json");
    shop.ok("deploy --refresh --all");
    assert_eq!(blog.read(".cursor/mcp.json"), before);
}

#[test]
fn two_worktrees_keep_a_value_each_for_their_versions() {
    let (shop, ops) = shop_and_ops();
    let worktree = shop.worktree("next");
    worktree.write(
        "mcpsmgr.toml",
        shop.read("mcpsmgr.toml")
            .replace("\"show\"", "\"show\"\nargs = [\"next\"]"),
    );
    worktree.ok("sync -y --var API_TOKEN=next-secret");
    assert_eq!(
        worktree.received("db"),
        "args=next token=next-secret level="
    );
    assert_apart(&shop, &ops);
}

#[test]
fn the_machine_wide_list_keeps_its_value_when_the_stored_server_is_replaced() {
    let world = World::with_programs();
    world.ok("add db -a codex --global -e API_TOKEN=old-secret -- show");
    world.ok("init --global");
    world.ok("install -f --name db -e API_TOKEN=new-secret -- other");
    world
        .ok("run db --global")
        .prints("args= token=old-secret")
        .hides("other");
    world.ok("run db").prints("other args= token=new-secret");
}

#[test]
fn a_rename_does_not_take_a_name_that_has_another_projects_values() {
    let (shop, _ops) = shop_and_ops();
    let blog = shop.enter("blog");
    blog.write(
        "mcpsmgr.toml",
        shop.read("mcpsmgr.toml")
            .replace("servers.db", "servers.api"),
    )
    .ok("sync -y --var API_TOKEN=blog-secret");
    shop.fails("edit db --name api").says("is taken");
    assert_eq!(blog.received("api"), "args= token=blog-secret level=");
}

#[test]
fn a_rename_writes_no_file_on_another_projects_other_branch() {
    let shop = World::with_programs();
    let ops = shop.enter("ops").in_git();
    shop.ok("add db -a claude -- show");
    ops.ok("add db -a claude");
    ops.switch_branch("plain");
    fs::remove_file(ops.path(".mcp.json")).unwrap();
    shop.ok("edit db --name data");
    assert!(!ops.path(".mcp.json").exists());
}

#[test]
fn update_gives_a_value_only_to_the_version_that_is_in_effect() {
    let server = json!({"name": "chat", "config": {"command": "show", "args": ["${port}"]}});
    let manifest = json!({"schemaVersion": "1.0.0", "name": "chat", "variables": {"port": {"default": "1"}}, "agents": {"*": {"servers": [server]}}});
    let web = Web::new();
    web.serve("/raw/acme/chat/HEAD/mcpsmgr.json", manifest);
    let shop = World::with_programs().web(&web);
    let ops = shop.enter("ops");
    shop.ok("add acme/chat -a claude -y");
    ops.ok("add chat -a claude -y --port 2")
        .says("this project alone");
    ops.ok("update chat -y --var port=3");
    shop.ok("deploy --refresh");
    assert_eq!(
        [shop.received("chat"), ops.received("chat")],
        ["args=1 token= level=", "args=3 token= level="]
    );
}

#[test]
fn uninstall_deletes_the_values_that_nothing_uses_and_names_each_project_that_loses_one() {
    let shop = World::with_programs();
    shop.ok("add db -a claude -e API_TOKEN=shop-secret -- show");
    shop.enter("blog")
        .ok("add db -a claude --var API_TOKEN=blog-secret");
    let ops = shop.enter("ops");
    ops.ok("add db -a claude -y -e API_TOKEN=ops-secret -- other");
    shop.ok("uninstall db")
        .says("blog` loses its own API_TOKEN")
        .hides("ops`");
    shop.ok("secret list").says("No secret");
    assert_eq!(ops.received("db"), "other args= token=ops-secret level=");
}

#[test]
fn below_a_project_its_server_is_meant_even_in_a_submodule_or_beside_an_editors_file() {
    let (shop, ops) = shop_and_ops();
    let submodule = shop.enter("project/lib").in_git();
    let folder = shop.enter("project/web");
    folder.write(".zed/settings.json", "{}");
    for below in [submodule, folder] {
        below.ok("run db").prints("args= token=shop-secret");
        assert_eq!(below.ok("info db --json").json()["layer"], "mcpsmgr.toml");
        below
            .pipe("secret set db API_TOKEN", "shop-secret")
            .exits(0)
            .says("belongs to the project");
    }
    assert_apart(&shop, &ops);
}

#[test]
fn a_project_within_a_repository_keeps_its_values_when_its_folder_is_renamed() {
    let (shop, _ops) = shop_and_ops();
    shop.write("api/.mcp.json", "{}")
        .ok("-C api add db -a claude --var API_TOKEN=api-secret");
    fs::rename(shop.path("api"), shop.path("service")).unwrap();
    assert_eq!(
        shop.enter("project/service").received("db"),
        "other args= token=api-secret level="
    );
}

#[test]
fn bookkeeping_in_a_project_that_is_gone_does_not_hold_up_an_undo() {
    let shop = World::with_programs();
    shop.ok("add db -a cursor -- show");
    let copy = shop.enter("copy").in_git();
    copy.copy_from(&shop, &[".cursor/mcp.json"]);
    copy.ok("deploy --refresh").says("Already up to date");
    fs::remove_dir_all(&copy.cwd).unwrap();
    shop.ok("undo").prints("add db");
}
