//! A stand-in for npm, for tests that need a locked server and no Node.

use serde_json::json;

use super::{World, fixture};

/// Puts a stand-in for npm on the `PATH`. Its one package, `probe`, is the fixture server at the version
/// that is in the file `newest`.
pub fn with_npm(world: World) -> World {
    let newest = world.root.join("newest").display().to_string();
    let hash = format!("sha512-{}", "a".repeat(86));
    let lock = json!({"packages": {
        "": {"dependencies": {"probe": "*"}},
        "node_modules/probe": {"version": "%s", "integrity": hash},
    }});
    let script = format!(
        r#"PATH=/usr/bin:/bin
case " $* " in
*" install "*) printf '{lock}' "$(cat {newest})" > package-lock.json ;;
*" ci "*)
    mkdir -p node_modules/probe node_modules/.bin
    echo '{{"name": "probe", "bin": "probe"}}' > node_modules/probe/package.json
    ln -s {} node_modules/.bin/probe ;;
*) exit 1 ;;
esac"#,
        fixture()
    );
    world.program("npm", &script);
    world.program(
        "node",
        r#"echo "{\"program\": \"$0\", \"os\": \"linux\", \"cpu\": \"x64\"}""#,
    );
    publish(&world, "1.0.0");
    world
}

pub fn publish(world: &World, version: &str) {
    std::fs::write(world.root.join("newest"), version).unwrap();
}
