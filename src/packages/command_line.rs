//! Reading the command line of `npx` or `uvx`.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::request::is_plain_version;
use super::{Request, Runner, Spec, Wanted};
use crate::model::{Launch, LocalLaunch, Template, identity};

/// What one of a runner's flags means for a lock.
#[derive(Clone, Copy, PartialEq)]
enum Flag {
    /// It changes what the runner prints or caches, and not what it runs.
    Idle,
    IdleWithValue,
    /// It says where or how packages are found, so the package manager gets it too.
    Setting,
    SettingWithValue,
    /// Its value is the package that has the program.
    Package,
    /// Its value is a list of further packages.
    With,
    Python,
}

impl Flag {
    fn find(runner: Runner, name: &str) -> Option<Self> {
        Some(match (runner, name) {
            (_, "-q" | "--quiet" | "--offline") => Self::Idle,
            (
                Runner::Npx,
                "-y" | "--yes" | "-s" | "--silent" | "--prefer-online" | "--prefer-offline"
                | "--ignore-existing" | "--ignore-scripts" | "--no-audit" | "--no-fund",
            ) => Self::Idle,
            (Runner::Npx, "--loglevel") => Self::IdleWithValue,
            (Runner::Npx, "-p" | "--package") => Self::Package,
            (Runner::Npx, "--registry") => Self::SettingWithValue,
            (Runner::Npx, _) if name.starts_with("--@") && name.ends_with(":registry") => {
                Self::SettingWithValue
            }
            (
                Runner::Uvx,
                "-v" | "--verbose" | "--refresh" | "-n" | "--no-cache" | "--isolated"
                | "--no-progress" | "-U" | "--upgrade" | "--reinstall" | "--no-build",
            ) => Self::Idle,
            (Runner::Uvx, "--refresh-package" | "--upgrade-package" | "--color") => {
                Self::IdleWithValue
            }
            (Runner::Uvx, "--from") => Self::Package,
            (Runner::Uvx, "-w" | "--with") => Self::With,
            (Runner::Uvx, "-p" | "--python") => Self::Python,
            (Runner::Uvx, "--native-tls" | "--system-certs") => Self::Setting,
            (
                Runner::Uvx,
                "-i"
                | "--index"
                | "--index-url"
                | "--default-index"
                | "--extra-index-url"
                | "--index-strategy"
                | "--keyring-provider"
                | "--allow-insecure-host"
                | "--prerelease",
            ) => Self::SettingWithValue,
            _ => return None,
        })
    }

    fn takes_value(self) -> bool {
        !matches!(self, Self::Idle | Self::Setting)
    }
}

/// Where a part of an argument stands in a launch.
#[derive(Clone, Debug, PartialEq)]
struct Place {
    argument: usize,
    bytes: Range<usize>,
}

/// What a launch is, as far as a lock is concerned.
pub enum LaunchKind {
    Packages(PackageLaunch),
    /// It uses `npx` or `uvx` in a way that cannot be pinned. The text completes "because".
    Unpinnable(String),
    /// It is remote, or starts another program.
    Other,
}

/// A launch through `npx` or `uvx`, taken apart.
#[derive(Clone, Debug, PartialEq)]
pub struct PackageLaunch {
    pub request: Request,
    /// The program to start. Without one, it is that of the server's own package.
    pub program: Option<String>,
    /// The flags that the package manager gets too.
    pub settings: Vec<Template>,
    /// The index of the first argument that is the server's.
    pub first_argument: usize,
    /// Where each of the request's packages is named.
    places: Vec<Place>,
}

/// The runner's own part of a command line.
#[derive(Default)]
struct RunnerFlags {
    packages: Vec<Place>,
    with: Vec<Place>,
    python: Option<String>,
    settings: Vec<Template>,
    /// The index of the first argument after the flags.
    end: usize,
}

impl PackageLaunch {
    /// `launch` is an effective one.
    pub fn read(launch: &Launch) -> LaunchKind {
        let Some(local) = launch.as_local() else {
            return LaunchKind::Other;
        };
        let (runner, first_flag) = match (identity::program(&local.command).as_str(), &*local.args)
        {
            ("npx", _) => (Runner::Npx, 0),
            ("uvx", _) => (Runner::Uvx, 0),
            ("uv", [tool, run, ..]) if tool == "tool" && run == "run" => (Runner::Uvx, 2),
            _ => return LaunchKind::Other,
        };
        match Self::parse(runner, local, first_flag) {
            Ok(parsed) => LaunchKind::Packages(parsed),
            Err(reason) => LaunchKind::Unpinnable(reason.to_string()),
        }
    }

    /// Returns `None` for a launch that cannot be pinned.
    pub fn of(launch: &Launch) -> Option<Self> {
        match Self::read(launch) {
            LaunchKind::Packages(parsed) => Some(parsed),
            LaunchKind::Unpinnable(_) | LaunchKind::Other => None,
        }
    }

    fn parse(runner: Runner, local: &LocalLaunch, first_flag: usize) -> Result<Self> {
        let flags = read_flags(runner, &local.args, first_flag)?;
        let target = local.args.get(flags.end).context("it names no package")?;
        let mut places = flags.packages;
        let is_interpreter = runner == Runner::Uvx && identity::program(target) == "python";
        let names_program = !places.is_empty() || is_interpreter;
        if !names_program {
            places.push(Place {
                argument: flags.end,
                bytes: 0..target.len(),
            });
        }
        places.extend(flags.with);

        let mut specs = Vec::new();
        for place in &places {
            specs.push(Spec::parse(
                runner,
                &local.args[place.argument][place.bytes.clone()],
            )?);
        }
        let first = specs.first().context("it names no package")?;
        ensure!(
            specs.iter().filter(|spec| spec.name.is_none()).count() <= 1,
            "it has several addresses without a package's name"
        );
        ensure!(
            !target.contains('$') && first.name.as_deref() != Some("python"),
            "its program is not known before it starts"
        );
        let program = match runner {
            _ if names_program => Some(target.to_string()),
            Runner::Uvx if first.name.is_some() => {
                Some(identity::without_version(target).trim().to_owned())
            }
            Runner::Uvx | Runner::Npx => None,
        };
        Ok(Self {
            request: Request {
                runner,
                specs,
                python: flags.python,
            },
            program,
            settings: flags.settings,
            first_argument: flags.end + 1,
            places,
        })
    }

    /// `launch`, which this was read from, with each package at the version that `versions` has for it.
    pub fn with_versions(&self, launch: &Launch, versions: &[String]) -> Launch {
        let mut exact = launch.clone();
        let Launch::Local(local) = &mut exact else {
            return exact;
        };
        let runner = self.request.runner;
        let mut edits = Vec::new();
        for ((spec, place), version) in self.request.specs.iter().zip(&self.places).zip(versions) {
            let spec = spec.at(runner, version);
            let is_also_program =
                runner == Runner::Uvx && place.argument + 1 == self.first_argument;
            let text = match (&spec.wanted, &self.program) {
                // Here uvx takes the program's name from the package's, as that is spelt.
                (Wanted::Exact(version), Some(program)) if is_also_program => {
                    format!("{program}{}@{version}", spec.extras)
                }
                _ => spec.to_text(runner),
            };
            edits.push((place, text));
        }
        // An edit moves the bytes after it, so those come first.
        edits.sort_by_key(|(place, _)| std::cmp::Reverse(place.bytes.start));
        for (place, text) in edits {
            let mut argument = local.args[place.argument].to_string();
            argument.replace_range(place.bytes.clone(), &text);
            local.args[place.argument] = argument.into();
        }
        exact
    }
}

fn read_flags(runner: Runner, args: &[Template], first: usize) -> Result<RunnerFlags> {
    let mut flags = RunnerFlags::default();
    let mut index = first;
    while let Some(arg) = args.get(index).filter(|arg| arg.starts_with('-')) {
        if arg == "--" {
            index += 1;
            break;
        }
        let name = arg.split('=').next().unwrap_or(arg);
        let Some(flag) = Flag::find(runner, name) else {
            bail!("{} gets `{name}`", runner.name());
        };
        let has_separate_value = flag.takes_value() && name.len() == arg.len();
        let last = index + usize::from(has_separate_value);
        let holder = args
            .get(last)
            .with_context(|| format!("`{name}` has no value"))?;
        let start = if has_separate_value {
            0
        } else {
            name.len() + 1
        };
        let value = Place {
            argument: last,
            bytes: start..holder.len(),
        };
        match flag {
            Flag::Idle | Flag::IdleWithValue => {}
            Flag::Setting | Flag::SettingWithValue => {
                flags.settings.extend_from_slice(&args[index..=last]);
            }
            Flag::Package => flags.packages.push(value),
            Flag::With => flags.with.extend(split_requirements(holder, value)),
            Flag::Python => {
                let python = &holder[value.bytes];
                ensure!(
                    is_plain_version(&python.replace(['<', '>', '=', '~', ',', '@'], "")),
                    "its Python is not named by a version"
                );
                flags.python = Some(python.to_owned());
            }
        }
        index = last + 1;
    }
    flags.end = index;
    Ok(flags)
}

/// A comma parts two requirements, unless it stands among extras or within a range such as `>=1,<2`.
fn split_requirements(argument: &str, whole: Place) -> Vec<Place> {
    let mut places = Vec::new();
    let mut start = whole.bytes.start;
    let mut is_in_extras = false;
    for (at, character) in argument
        .char_indices()
        .skip_while(|(at, _)| *at < whole.bytes.start)
    {
        match character {
            '[' => is_in_extras = true,
            ']' => is_in_extras = false,
            ',' if !is_in_extras
                && argument[at + 1..]
                    .trim_start()
                    .starts_with(|next: char| next.is_ascii_alphanumeric()) =>
            {
                places.push(Place {
                    bytes: start..at,
                    ..whole
                });
                start = at + 1;
            }
            _ => {}
        }
    }
    places.push(Place {
        bytes: start..whole.bytes.end,
        ..whole
    });
    places
}
