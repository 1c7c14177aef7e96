//! Running a folder of Python tools: FastMCP hosts it, and `uv` brings FastMCP.

use std::path::Path;

use crate::context::Context;
use crate::server::Config;
use crate::store::files;

const HOST: &str = include_str!("../../python/plugin_host.py");
const FASTMCP: &str = "fastmcp>=3.4,<5";
const MAX_DEPTH: usize = 4;

/// The definition's own variables stay; the command is ours.
pub fn launch(mut config: Config, folder: &Path, context: &Context) -> Config {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let requirements = folder.join("requirements.txt");
    config.args = ["run", "--quiet", "--no-project", "--with", FASTMCP]
        .map(str::to_owned)
        .into();
    config.args.extend(
        requirements
            .exists()
            .then(|| ["--with-requirements".into(), text(&requirements)])
            .into_iter()
            .flatten(),
    );
    config
        .args
        .extend(["python".into(), "-c".into(), HOST.into(), text(folder)]);
    // Python puts the working directory on its path, and a project's files must not stand in for FastMCP.
    config.cwd = Some(text(folder));
    let mut settings: Vec<_> = context
        .variables
        .iter()
        .filter(|(name, _)| name.starts_with("UV_") && !name.starts_with("UV_PUBLISH"))
        .collect();
    settings.sort();
    config.env.extend(
        settings
            .into_iter()
            .map(|(name, value)| (name.clone(), value.clone())),
    );
    config
        .env
        .insert("FASTMCP_CHECK_FOR_UPDATES".into(), "off".into());
    config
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
