//! Fifty sessions on one shared server, while clients, the server and the host are killed at random.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use crate::sessions::{hosts, kill, world_with};
use crate::support::{Client, World, eventually, is_alive};

const SESSIONS: u8 = 50;

/// `MCPSMGR_SOAK_KILLS` makes a longer run.
const KILLS: usize = 12;

/// Ends the kills when it is dropped, so that a failed check does not leave the sessions calling.
struct Killing<'a>(&'a AtomicBool);

impl Drop for Killing<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

fn random(seed: u8) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])
}

/// Calls until the kills are over and a call has worked after them. A call may fail, but any answer has to
/// be its own. The client gives up on a hang.
fn keep_calling(world: &World, number: u8, is_over: &AtomicBool, answers: &AtomicUsize) {
    let mut random = random(number);
    let mut client = Client::legacy(world.command("run probe"));
    let mut failures_since = 0;
    for round in 0.. {
        let was_over = is_over.load(Ordering::SeqCst);
        let arguments = [0, 1].map(|part| json!({"region": format!("{number} {round} {part}")}));
        let ids = arguments
            .clone()
            .map(|one| client.send("tools/call", json!({"name": "echo", "arguments": one})));
        if !was_over && random.next_u32().is_multiple_of(40) {
            // Dropping a client kills its launcher, with its calls in flight.
            client = Client::legacy(world.command("run probe"));
            continue;
        }
        let mut has_worked = true;
        for (id, sent) in ids.iter().zip(&arguments) {
            let reply = client.reply(id);
            match reply["content"][0]["text"].as_str() {
                Some(text) => {
                    assert_eq!(text, sent.to_string());
                    answers.fetch_add(1, Ordering::SeqCst);
                }
                None => has_worked = false,
            }
        }
        assert!(
            client.heard.iter().all(|message| message["id"].is_null()),
            "{:?}",
            client.heard
        );
        if was_over && has_worked {
            return;
        }
        failures_since += usize::from(was_over);
        assert!(failures_since < 300, "the calls still fail");
        std::thread::sleep(Duration::from_millis(u64::from(random.next_u32() % 200)));
    }
}

#[test]
fn random_kills_give_no_wrong_reply_no_hang_and_no_leak() {
    let world = world_with("all", "");
    world.write(
        "~/.mcps-manager/config.toml",
        "[serve]\nshared_idle_seconds = 2\n",
    );
    let kills = std::env::var("MCPSMGR_SOAK_KILLS").map_or(KILLS, |count| count.parse().unwrap());
    let is_over = AtomicBool::new(false);
    let answers = AtomicUsize::new(0);
    let mut seen_hosts = Vec::new();
    std::thread::scope(|scope| {
        for number in 0..SESSIONS {
            let (world, is_over, answers) = (&world, &is_over, &answers);
            scope.spawn(move || keep_calling(world, number, is_over, answers));
        }
        let _killing = Killing(&is_over);
        let mut random = random(u8::MAX);
        for _ in 0..kills {
            // Each kill meets a system that is answering again.
            let before = answers.load(Ordering::SeqCst);
            eventually(|| {
                answers.load(Ordering::SeqCst) > before + 100 && !hosts(&world).is_empty()
            });
            seen_hosts.extend(hosts(&world));
            let victims = if random.next_u32().is_multiple_of(2) {
                hosts(&world)
            } else {
                Vec::from_iter(world.starts("probe").pop())
            };
            for victim in victims {
                kill(&victim);
            }
        }
    });

    seen_hosts.extend(hosts(&world));
    let servers = world.starts("probe");
    assert!(servers.len() > kills / 2, "{} starts", servers.len());
    eventually(|| !servers.iter().chain(&seen_hosts).any(|id| is_alive(id)));
    assert_eq!(world.ok("ps --json").json()["servers"], json!([]));
}
