use serde_json::json;

use crate::support::{World, fixture, remote_fixture};

#[test]
fn call_types_its_arguments_by_the_schema() {
    let world = World::new().with_fixture("a", "");
    let echoed = world
        .ok(r#"call a echo region=007 count=3 tags=x,y '{"more": true}'"#)
        .json();
    assert_eq!(
        echoed,
        json!({"region": "007", "count": 3, "tags": ["x", "y"], "more": true})
    );
    world
        .fails("call a echo count=many")
        .says("expected integer");
    world.fails("call a fail").says("it went wrong");
    world.fails("call a ecko").says("echo");
}

#[test]
fn a_script_connects_by_name_command_and_url() {
    let (world, (_server, url)) = (
        World::new().with_fixture("a", "--label stored"),
        remote_fixture(&["--label", "remote"]),
    );
    let script = format!(
        "# mbro's syntax\r\nconnect a\r\nresource test://note\r\nconnect b {} --label command; resource test://note\r\n\
         connect c {url}/mcp\ncall sleep \\\n  ms=1\nswitch a\nprompt greet\ncall echo {{\"n\": 1}}\ntools",
        fixture()
    );
    world
        .write("s.mbro", script)
        .ok("browse -x s.mbro")
        .prints("stored")
        .prints("command")
        .prints("remote")
        .prints("hello")
        .prints(r#"{"n":1}"#);
    world
        .fails("browse 'connect a; call nothing; call echo region=late'")
        .hides("late");
}
