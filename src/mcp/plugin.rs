//! Running a folder of Python tools: FastMCP hosts it, and `uv` brings FastMCP.

use std::path::Path;

use crate::context::Context;
use crate::model::{LocalLaunch, Template};
use crate::txn::files;

const HOST: &str = include_str!("../../python/plugin_host.py");
const FASTMCP: &str = "fastmcp>=3.4,<5";
const MAX_DEPTH: usize = 4;

/// Makes `launch` start the plugin in `folder`. The definition's own variables stay.
pub fn host(launch: &mut LocalLaunch, folder: &Path, context: &Context) {
    let folder_text = folder.to_string_lossy();
    let requirements = folder.join("requirements.txt");
    let requirements_text = requirements.to_string_lossy();
    let mut args = vec!["run", "--quiet", "--no-project", "--with", FASTMCP];
    if requirements.exists() {
        args.extend(["--with-requirements", &requirements_text]);
    }
    args.extend(["python", "-c", HOST, &folder_text]);
    launch.args = args.into_iter().map(Template::literal).collect();
    // Python puts the working directory on its path, and a project's files must not stand in for FastMCP.
    launch.cwd = Some(Template::literal(&folder_text));

    let mut settings: Vec<_> = context
        .variables
        .iter()
        .filter(|(name, _)| name.starts_with("UV_") && !name.starts_with("UV_PUBLISH"))
        .collect();
    settings.sort();
    for (name, value) in settings {
        launch.env.insert(name.clone(), Template::literal(value));
    }
    launch
        .env
        .insert("FASTMCP_CHECK_FOR_UPDATES".into(), "off".into());
}

/// Changes when any of the plugin's code does.
pub fn fingerprint(folder: &Path) -> String {
    fn walk(dir: &Path, depth: usize, stamps: &mut Vec<String>) {
        for path in std::fs::read_dir(dir)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            let (name, Ok(metadata)) = (
                path.file_name().unwrap_or_default().to_string_lossy(),
                path.metadata(),
            ) else {
                continue;
            };
            if metadata.is_dir()
                && depth < MAX_DEPTH
                && !name.starts_with('.')
                && !["__pycache__", "venv", "node_modules"].contains(&&*name)
            {
                walk(&path, depth + 1, stamps);
            } else if name.ends_with(".py") || name == "requirements.txt" {
                stamps.push(format!(
                    "{path:?} {:?} {}",
                    metadata.modified().ok(),
                    metadata.len()
                ));
            }
        }
    }
    let mut stamps = Vec::new();
    walk(folder, 0, &mut stamps);
    stamps.sort();
    files::digest(&stamps.concat())
}
