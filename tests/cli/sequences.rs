//! Random commands over three projects, a worktree and a teammate's clone.
//!
//! `PROPTEST_CASES=1000 cargo test sequences` runs it for longer.

use std::collections::BTreeMap;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::support::World;

const NAMES: [&str; 2] = ["db", "docs"];
const AGENTS: [&str; 3] = ["claude-code", "codex", "cursor"];
/// Each agent's file, and the key of its servers.
const AGENT_FILES: [(&str, &str); 3] = [
    (".mcp.json", "mcpServers"),
    (".codex/config.toml", "mcp_servers"),
    (".cursor/mcp.json", "mcpServers"),
];
/// What the first project commits. Codex's file stays untracked.
const COMMITTED: [&str; 4] = [
    ".mcp.json",
    ".cursor/mcp.json",
    "mcpsmgr.toml",
    "mcpsmgr.lock",
];

/// How far a command may reach.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reach {
    /// It must not even change a file that git tracks.
    Personal,
    Project,
    /// It names the store, or every project.
    Store,
}

#[derive(Clone, Debug)]
enum Step {
    Command {
        line: String,
        reach: Reach,
        is_undone_first: bool,
    },
    Refresh,
    Sync,
    /// Takes the committed files of another checkout of the first project.
    Pull(usize),
    EditByHand,
    DeleteFile(&'static str),
}

struct Checkout {
    world: World,
    /// Checkouts with the same number are one project of one user.
    project: usize,
}

/// The first three are checkouts of one repository.
fn checkouts() -> Vec<Checkout> {
    let first = World::with_programs().in_git();
    let worktree = first.worktree("worktree");
    let clone = first.as_user("teammate").enter("clone").in_git();
    for world in [&first, &worktree, &clone] {
        world.track(&COMMITTED);
    }
    let second = first.enter("second").in_git();
    let third = first.enter("third");
    let all = [
        (first, 0),
        (worktree, 0),
        (clone, 1),
        (second, 2),
        (third, 3),
    ];
    all.into_iter()
        .map(|(world, project)| Checkout { world, project })
        .collect()
}

/// A secret that names a program must never reach the other one.
/// In a pattern, NAME, AGENT and VALUE stand for random ones. The number is its weight.
const COMMANDS: [(u32, &str, Reach); 35] = [
    (4, "add NAME -a AGENT -y -- show VALUE", Reach::Project),
    (
        6,
        "add NAME -a AGENT -y -e API_TOKEN=secret-show-VALUE -- show",
        Reach::Project,
    ),
    (
        3,
        "add NAME -a AGENT -y -e API_TOKEN=secret-show-VALUE -- show VALUE",
        Reach::Project,
    ),
    (
        4,
        "add NAME -a AGENT -y -e API_TOKEN=secret-other-VALUE -- other",
        Reach::Project,
    ),
    (
        1,
        "add NAME -a AGENT -y -e 'API_TOKEN=${API_TOKEN}' -- other",
        Reach::Project,
    ),
    (1, "add NAME -a AGENT -y -e LEVEL=VALUE", Reach::Project),
    (
        1,
        "install -f --name NAME -e API_TOKEN=secret-other-VALUE -- other",
        Reach::Store,
    ),
    (5, "add NAME -a AGENT", Reach::Project),
    (
        3,
        "add NAME -a AGENT --var API_TOKEN=secret-VALUE",
        Reach::Project,
    ),
    (2, "deploy NAME", Reach::Project),
    (2, "remove NAME -a AGENT", Reach::Project),
    (1, "remove NAME -y", Reach::Project),
    (4, "init", Reach::Project),
    (2, "import NAME -y", Reach::Project),
    (1, "deploy --gateway -a AGENT -y", Reach::Project),
    (1, "remove mcpsmgr -y", Reach::Project),
    (1, "deploy --portable", Reach::Project),
    (
        2,
        "add NAME -a AGENT --local -y -e API_TOKEN=secret-show-VALUE -- show local",
        Reach::Personal,
    ),
    (1, "add NAME -a AGENT --local", Reach::Personal),
    (2, "edit NAME --local -e LEVEL=VALUE", Reach::Personal),
    (1, "secret set NAME API_TOKEN --local", Reach::Personal),
    (1, "disable NAME --local -a AGENT", Reach::Personal),
    (1, "enable NAME --local", Reach::Personal),
    (1, "remove NAME --local", Reach::Project),
    (2, "edit NAME -e LEVEL=VALUE", Reach::Store),
    (1, "edit db --name docs", Reach::Store),
    (1, "secret set NAME API_TOKEN", Reach::Store),
    (1, "secret remove NAME API_TOKEN --local", Reach::Project),
    (1, "secret remove NAME API_TOKEN", Reach::Store),
    (1, "edit NAME -- https://VALUE.example", Reach::Store),
    (
        1,
        "add NAME -a AGENT -f -e API_TOKEN=secret-show-VALUE -- show VALUE",
        Reach::Store,
    ),
    (1, "disable NAME", Reach::Store),
    (1, "install -f --name NAME -- show VALUE", Reach::Store),
    (1, "uninstall NAME", Reach::Store),
    (1, "deploy --refresh --all", Reach::Store),
];

fn command() -> impl Strategy<Value = Step> {
    let weighted: Vec<_> = COMMANDS
        .iter()
        .flat_map(|&(weight, pattern, reach)| (0..weight).map(move |_| (pattern, reach)))
        .collect();
    let name = prop_oneof![3 => Just(NAMES[0]), 1 => Just(NAMES[1])];
    (
        select(weighted),
        name,
        select(&AGENTS[..]),
        0..3,
        prop::bool::weighted(0.3),
    )
        .prop_map(|((pattern, reach), name, agent, value, is_undone_first)| {
            let line = pattern
                .replace("NAME", name)
                .replace("AGENT", agent)
                .replace("VALUE", &format!("v{value}"));
            Step::Command {
                line,
                reach,
                is_undone_first,
            }
        })
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        24 => command(),
        4 => Just(Step::Refresh),
        3 => Just(Step::Sync),
        3 => (0..3usize).prop_map(Step::Pull),
        1 => Just(Step::EditByHand),
        1 => select(&COMMITTED[..]).prop_map(Step::DeleteFile),
    ]
}

/// Every entry that the checkout's agents have, by file and name.
fn entries(world: &World) -> BTreeMap<String, Value> {
    let mut maps = vec![("local scope", world.claude_local_entries())];
    for (file, key) in AGENT_FILES {
        if world.path(file).exists() {
            maps.push((file, world.data(file)[key].clone()));
        }
    }
    let mut entries = BTreeMap::new();
    for (place, map) in maps {
        for (name, entry) in map.as_object().into_iter().flatten() {
            entries.insert(format!("{name} in {place}"), entry.clone());
        }
    }
    entries
}

/// The checkout's entries, and what each server gets that they have mcpsmgr start. One that cannot
/// start is left out, since a first definition or value may mend it.
fn launches(world: &World) -> BTreeMap<String, String> {
    let mut launches = BTreeMap::new();
    let mut started = Vec::new();
    for (place, entry) in entries(world) {
        let words = entry["args"].to_string();
        if entry["command"]
            .as_str()
            .is_some_and(|command| command.ends_with("mcpsmgr"))
        {
            started.extend(NAMES.iter().filter(|name| words.contains(**name)));
        }
        launches.insert(place, entry.to_string());
    }
    for name in NAMES.iter().filter(|name| started.contains(name)) {
        let output = world.run(&format!("run {name}"));
        let foreign_secret = if output.stdout.starts_with("other") {
            "secret-show"
        } else {
            "secret-other"
        };
        let output = output.hides(foreign_secret);
        if output.code == Some(0) {
            launches.insert(name.to_string(), output.stdout);
        }
    }
    launches
}

/// All that a user can see of the checkouts and the homes.
fn files(checkouts: &[Checkout]) -> BTreeMap<PathBuf, String> {
    let mut files: BTreeMap<_, _> = checkouts
        .iter()
        .flat_map(|checkout| checkout.world.snapshot())
        .collect();
    files.retain(|path, _| path.is_file() && !path.ends_with(".gitignore"));
    files
}

fn differing<Key: Ord + Clone>(
    before: &BTreeMap<Key, String>,
    after: &BTreeMap<Key, String>,
) -> Vec<Key> {
    let keys = before
        .keys()
        .chain(after.keys().filter(|key| !before.contains_key(key)));
    keys.filter(|key| before.get(key) != after.get(key))
        .cloned()
        .collect()
}

/// Returns whether it succeeded.
fn give(world: &World, line: &str) -> bool {
    let output = world.pipe(line, "secret-piped").hides("secret-");
    assert!(
        matches!(output.code, Some(0 | 1)),
        "{line}: {}",
        output.stderr
    );
    output.code == Some(0)
}

fn run_command(
    checkouts: &[Checkout],
    world: &World,
    line: &str,
    reach: Reach,
    is_undone_first: bool,
) {
    let before = files(checkouts);
    let launched = is_undone_first.then(|| launches(world));
    give(world, line);
    let changed = differing(&before, &files(checkouts));
    if reach == Reach::Personal {
        assert!(
            changed.iter().all(|path| !world.is_tracked(path)),
            "`{line}` changed {changed:?}"
        );
    }
    if is_undone_first && !changed.is_empty() {
        let has_erased = world.ok("undo").stderr.contains("was erased");
        assert_eq!(
            differing(&before, &files(checkouts)),
            [] as [PathBuf; 0],
            "undoing `{line}`"
        );
        if !has_erased {
            assert_eq!(Some(launches(world)), launched, "undoing `{line}`");
        }
        give(world, line);
    }
}

fn refresh(checkouts: &[Checkout], world: &World) {
    let before = files(checkouts);
    let status = world.run("status --check");
    let has_succeeded = give(world, "deploy --refresh");
    let after = files(checkouts);
    let changed = differing(&before, &after);
    assert_eq!(
        status.code == Some(0),
        has_succeeded && changed.is_empty(),
        "{changed:?}\n{}{}",
        status.stdout,
        status.stderr
    );
    assert!(changed.iter().all(|path| !path.ends_with("mcpsmgr.toml")));
    assert_eq!(give(world, "deploy --refresh"), has_succeeded);
    assert_eq!(
        differing(&after, &files(checkouts)),
        [] as [PathBuf; 0],
        "a second refresh"
    );
    assert_eq!(give(world, "status --check"), has_succeeded);
}

fn sync(checkouts: &[Checkout], world: &World) {
    let Ok(list) = std::fs::read_to_string(world.path("mcpsmgr.toml")) else {
        return;
    };
    let had_lock = world.path("mcpsmgr.lock").exists();
    let before = files(checkouts);
    let was_in_step = give(world, "status --check");
    let passed_check = give(world, "sync --check");
    let line = if list.contains("secrets = ") {
        "sync -y --var API_TOKEN=secret-v9"
    } else {
        "sync -y"
    };
    let has_succeeded = give(world, "sync -y") || give(world, line);
    let after = files(checkouts);
    let mut changed = differing(&before, &after);
    changed.retain(|path| had_lock || !path.ends_with("mcpsmgr.lock"));
    if !was_in_step {
        // The check is about the team's files alone.
        changed.retain(|path| world.is_tracked(path));
    }
    if was_in_step || passed_check {
        assert!(
            (has_succeeded || !was_in_step) && changed.is_empty(),
            "status: {was_in_step}, check: {passed_check}, but {changed:?}"
        );
    }
    if has_succeeded {
        world.ok("sync");
        assert_eq!(
            differing(&after, &files(checkouts)),
            [] as [PathBuf; 0],
            "a second sync"
        );
        world.ok("sync --check");
    }
}

/// Returns how far the step may reach.
fn take_step(checkouts: &[Checkout], here: usize, step: &Step) -> Reach {
    let world = &checkouts[here].world;
    match step {
        Step::Command {
            line,
            reach,
            is_undone_first,
        } => {
            run_command(checkouts, world, line, *reach, *is_undone_first);
            return *reach;
        }
        Step::Refresh => refresh(checkouts, world),
        Step::Sync => sync(checkouts, world),
        Step::Pull(from) if here < 3 => world.copy_from(&checkouts[*from].world, &COMMITTED),
        Step::Pull(_) => {}
        Step::EditByHand => {
            if let Ok(text) = std::fs::read_to_string(world.path(".mcp.json")) {
                world.write(".mcp.json", text.replace("\"v1\"", "\"by-hand\""));
            }
        }
        Step::DeleteFile(file) => _ = std::fs::remove_file(world.path(file)),
    }
    Reach::Project
}

fn run_steps(steps: &[(usize, Step)]) {
    let checkouts = checkouts();
    let mut known: Vec<_> = checkouts
        .iter()
        .map(|checkout| launches(&checkout.world))
        .collect();
    // mcpsmgr cannot know that a checkout uses the store through an entry that came with a pull.
    let mut has_pulled = vec![false; checkouts.len()];
    for (here, step) in steps {
        let reach = take_step(&checkouts, *here, step);
        match step {
            Step::Pull(_) => has_pulled[*here] = true,
            Step::Refresh => has_pulled[*here] &= !give(&checkouts[*here].world, "status --check"),
            _ => {}
        }
        for (index, other) in checkouts.iter().enumerate() {
            let now = launches(&other.world);
            if other.project != checkouts[*here].project && reach != Reach::Store {
                let mut changed = differing(&known[index], &now);
                let list =
                    std::fs::read_to_string(other.world.path("mcpsmgr.toml")).unwrap_or_default();
                changed.retain(|key| {
                    let is_known_use =
                        !has_pulled[index] || list.contains(&format!("[servers.{key}]"));
                    !NAMES.contains(&key.as_str())
                        || (known[index].contains_key(key) && is_known_use)
                });
                assert!(
                    changed.is_empty(),
                    "{step:?} in {here} changed {changed:?} in {index}:\n{:?}\n{now:?}",
                    known[index]
                );
            }
            known[index] = now;
        }
    }
    for checkout in &checkouts {
        checkout.world.assert_nowhere("secret-");
    }
}

fn config() -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(24, |cases| cases.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(11),
        failure_persistence: None,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn projects_stay_apart_commands_agree_and_undo_restores(
        steps in prop::collection::vec((prop_oneof![3 => Just(0usize), 4 => 1..5usize], step()), 1..40),
    ) {
        run_steps(&steps);
    }
}
