//! Code mode: two tools that run a model's code in a sandbox, where every other tool is a Python function.

mod job;
mod python;
mod sandbox;
mod scratch;
mod sdk;

use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};

use crate::context::Context;
use crate::gateway::tools::{arguments, reply, tool};
use crate::gateway::{Caller, Gateway, Toolset, with_notice};
use crate::mcp::message::{Fields, Outcome};
use crate::mcp::process::Tree;
use crate::store::settings::Code;
use crate::txn::{Access, files};
use sandbox::{Folders, Sandbox};
pub use scratch::Scratch;

const MAX_TIMEOUT_SECONDS: f64 = 3600.0;
const MAX_JOBS_AT_ONCE: usize = 8;

pub struct CodeMode {
    sandbox: Sandbox,
    default_timeout: f64,
    sdk: Mutex<sdk::Sdk>,
    /// Each job gets a fresh sandbox, started ahead so that nobody waits for it.
    spare: Mutex<Option<Tree>>,
    slots: Semaphore,
}

#[derive(Deserialize)]
struct Request {
    command: Option<String>,
    code: Option<String>,
    filename: Option<String>,
    args: Option<Vec<String>>,
    timeout: Option<f64>,
}

impl CodeMode {
    /// `scratch` is the caller's to delete. It holds the workspace too, unless one is given.
    pub fn new(
        context: &Context,
        settings: &Code,
        scratch: &Path,
        workspace: Option<&Path>,
    ) -> Result<Self> {
        let folders = Folders {
            workspace: workspace.map_or(scratch.join("workspace"), |dir| context.project.join(dir)),
            sdk: scratch.join("macosdk"),
            tmp: scratch.join("tmp"),
        };
        for dir in [&folders.workspace, &folders.sdk, &folders.tmp] {
            files::create_dirs(dir, Access::Private)
                .with_context(|| format!("cannot create `{}`", dir.display()))?;
        }
        Ok(Self {
            sandbox: Sandbox::choose(context, settings, folders)?,
            default_timeout: settings.timeout_seconds,
            sdk: Mutex::default(),
            spare: Mutex::default(),
            slots: Semaphore::new(MAX_JOBS_AT_ONCE),
        })
    }

    async fn take_sandbox(&self) -> Result<Tree> {
        let mut spare = self.spare.lock().await;
        let waiting = spare
            .take()
            .and_then(|mut tree| matches!(tree.child.try_wait(), Ok(None)).then_some(tree));
        let tree = waiting.map_or_else(|| self.sandbox.start(), Ok)?;
        *spare = self.sandbox.start().ok();
        Ok(tree)
    }

    async fn run(&self, gateway: &Gateway, caller: &Caller, params: &Fields<'_>) -> Result<String> {
        let Request {
            command,
            code,
            filename,
            args,
            timeout,
        } = arguments(params)?;
        let seconds = timeout.unwrap_or(self.default_timeout);
        ensure!(
            seconds > 0.0 && seconds <= MAX_TIMEOUT_SECONDS,
            "`timeout` is in seconds, at most {MAX_TIMEOUT_SECONDS}"
        );
        let goes_down = |part: Component| matches!(part, Component::Normal(_) | Component::CurDir);
        let filename =
            filename.map(|name| name.strip_prefix("/workspace/").unwrap_or(&name).to_owned());
        ensure!(
            filename
                .iter()
                .all(|name| Path::new(name).components().all(goes_down)),
            "`filename` must lie in the workspace"
        );
        let job = match params.text("name").as_deref() {
            Some("bash") => json!({"command": command.context("`command` is missing")?}),
            _ => {
                json!({"code": code.context("`code` is missing")?, "filename": filename, "args": args.unwrap_or_default()})
            }
        };
        let _slot = self.slots.acquire().await?;
        let tree = self.take_sandbox().await?;
        let index = gateway.settled_index(caller).await;
        self.sdk
            .lock()
            .await
            .follow(&index, &self.sandbox.folders.sdk)?;
        job::run(
            tree,
            self.sandbox.describe_job(job),
            Duration::from_secs_f64(seconds),
            gateway,
            &caller.nested(),
        )
        .await
    }
}

#[async_trait]
impl Toolset for CodeMode {
    fn tools(&self) -> Vec<Value> {
        let (sdk, seconds) = (self.sandbox.paths().1.display(), self.default_timeout);
        let bash = format!(
            "Run a shell command in the workspace, whose files persist. Each MCP tool is a documented file \
             {sdk}/tools/<server>/<tool>.py: find it with rg or grep, and read it before use. `timeout` is in seconds ({seconds})."
        );
        let execute = "Run Python and return what it prints. `from tools.<server> import <tool>`, then call with keyword \
             arguments: it returns parsed data or raises. Loop and filter here, and print only what you need. Use threads for parallel calls. \
             Images that tools return are shown to you, as is `tools.show_image(path)`.";
        vec![
            tool("bash", &bash, "command:string timeout?:number"),
            tool(
                "code_execute",
                execute,
                "code:string filename?:string args?:strings timeout?:number",
            ),
        ]
    }

    fn instructions(&self) -> Option<String> {
        Some("The servers' tools are Python functions: explore them with bash, and call them with code_execute.".into())
    }

    async fn call(&self, gateway: &Arc<Gateway>, caller: &Caller, params: &Fields<'_>) -> Outcome {
        let result = self
            .run(gateway, caller, params)
            .await
            .or_else(|error| reply(Err(error)))?;
        Ok(with_notice(gateway, result))
    }
}
