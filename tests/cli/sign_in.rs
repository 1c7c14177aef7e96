//! OAuth tokens: shared by default, and a project's own on request.

use crate::support::{Running, World, fixture, remote_fixture};

/// Two projects that both have the remote server `tracker`, and a sign-in as user 1.
fn signed_in() -> (Running, World, World) {
    let (server, url) = remote_fixture(&["--oauth"]);
    let work = World::with_programs().env("BROWSER", &format!("{} --browse", fixture()));
    let hobby = work.enter("hobby");
    work.ok(&format!("add tracker --url {url}/mcp -a claude-code"));
    hobby.ok("add tracker -a claude-code");
    work.ok("login tracker").prints("Signed in");
    (server, work, hobby)
}

#[track_caller]
fn assert_user(world: &World, number: u32) {
    world
        .ok("call tracker echo")
        .prints(&format!("you are user {number}"));
}

#[test]
fn one_sign_in_serves_every_project_until_one_has_its_own() {
    let (_server, work, hobby) = signed_in();
    assert_user(&hobby, 1);
    hobby.ok("login tracker --local");
    assert_user(&hobby, 2);
    assert_user(&hobby.enter("hobby/src"), 2);
    assert_user(&work, 1);
    assert_eq!(hobby.claude_entry("tracker")["args"][0], "run");

    hobby.ok("logout tracker --local");
    assert_user(&hobby, 1);
    assert_eq!(hobby.claude_entry("tracker")["type"], "http");
}

#[test]
fn signing_in_afresh_leaves_the_other_projects_account_alone() {
    let (_server, work, hobby) = signed_in();
    hobby
        .ok("login tracker --force")
        .says("for this project alone");
    assert_user(&hobby, 2);
    assert_user(&work, 1);
    hobby.ok("login tracker --force --global");
    assert_user(&work, 3);
    assert_user(&hobby, 2);
}

#[test]
fn a_project_that_signs_out_of_its_own_account_does_not_fall_back_to_the_shared_one() {
    let (_server, work, hobby) = signed_in();
    hobby.ok("login tracker --local");
    hobby.ok("logout tracker");
    hobby
        .fails("call tracker echo")
        .says("mcpsmgr login tracker");
    assert_user(&work, 1);
}

#[test]
fn a_sign_in_follows_a_rename() {
    let (_server, work, hobby) = signed_in();
    hobby.ok("login tracker --local");
    work.ok("edit tracker --name issues");
    work.ok("call issues echo").prints("you are user 1");
    hobby.ok("call issues echo").prints("you are user 2");
}

#[test]
fn a_token_is_renewed_before_it_is_sent_and_an_outage_is_not_a_sign_out() {
    let world = World::with_programs().env("BROWSER", &format!("{} --browse", fixture()));
    let [grants, outage] = ["grants", "outage"].map(|name| world.path(name).display().to_string());
    let (_server, url) = remote_fixture(&[
        "--oauth",
        "--token-life",
        "0",
        "--grants",
        &grants,
        "--outage",
        &outage,
    ]);
    world.ok(&format!("install --name tracker --url {url}/mcp"));
    world.ok("login tracker");
    world.write("grants", "");
    assert_user(&world, 1);
    assert!(world.read("grants").starts_with("refresh"));

    world.write("outage", "");
    world
        .fails("call tracker echo")
        .says("could not be renewed just now")
        .hides("wants you to sign in");
    std::fs::remove_file(outage).unwrap();
    assert_user(&world, 1);
    assert!(world.read("grants").lines().all(|grant| grant == "refresh"));
}

#[test]
fn login_offers_its_sign_in_to_the_agents() {
    let (_server, work, _hobby) = signed_in();
    work.ok("login tracker")
        .says("`mcpsmgr login tracker --share`");
    work.on_terminal("login tracker")
        .answers("Have these agents use this sign-in", "y")
        .exits(0);
    assert_eq!(
        work.data(".mcp.json")["mcpServers"]["tracker"]["args"][0],
        "run"
    );
    let mut agent = crate::support::Client::legacy(work.command("run tracker"));
    assert_eq!(agent.text("echo", serde_json::json!({})), "you are user 1");
    work.ok("status --check");
    work.ok("login tracker").hides("--share");
}
