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
