//! A function's package on disk, and the command that runs it.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Launch, files, java, python};
use crate::function::{MAX_PACKAGE_BYTES, Package, Runtime};
use crate::worker::store::StoredPackage;
use crate::worker::{Environment, Error, Result};

const TOOL_OUTPUT_LINES: usize = 15;

pub struct Code {
    pub command: Command,
    /// Where the host looks for the user's modules or classes.
    pub paths: Vec<PathBuf>,
    pub class_name: String,
}

impl Code {
    /// Unpacks the package and builds the host, unless that has been done.
    pub fn prepare(launch: &Launch) -> Result<Self> {
        let package =
            launch.definition.package.as_ref().ok_or_else(|| Error::invalid("the function has no package"))?;
        let file = launch.environment.package_file(package);
        // Its neighbours would be importable if it were unpacked beside the file.
        let unpacked = launch.environment.package_folder(package).join("unpacked");
        let flags = launch.config().runtime_flags.iter().flat_map(|flags| flags.split_whitespace()).collect::<Vec<_>>();
        match launch.config().runtime {
            Some(Runtime::Java) => java::code(launch, &flags, file, unpacked),
            _ => python::code(launch, &flags, &file, unpacked),
        }
    }
}

/// Builds the host of `runtime` ahead of its first function, which may take a while.
pub fn check_tools(environment: &Environment, runtime: Option<Runtime>) -> Result<()> {
    if runtime == Some(Runtime::Java) { java::class_path(environment).map(drop) } else { Ok(()) }
}

/// Writes an uploaded package to a folder of its own.
pub fn store_package(environment: &Environment, runtime: Option<Runtime>, package: &Package) -> Result<StoredPackage> {
    let file_name = package.file_name.rsplit(['/', '\\']).next().unwrap_or_default().trim();
    let endings: &[&str] = match runtime {
        Some(Runtime::Python) => &["py", "zip", "whl"],
        Some(Runtime::Java) => &["jar", "nar"],
        _ => return Err(Error::invalid("a built-in function takes no package")),
    };
    if file_name.len() > 255
        || file_name.contains('\0')
        || !endings.iter().any(|it| files::has_ending(file_name.as_ref(), it))
    {
        return Err(Error::invalid(format!(
            "{file_name:?} is not a package of this runtime: use .{}",
            endings.join(", .")
        )));
    }
    if package.content.0.len() > MAX_PACKAGE_BYTES {
        return Err(Error::invalid("a package takes at most 256 MiB"));
    }
    let stored = StoredPackage { folder: format!("{:016x}", fastrand::u64(..)), file_name: file_name.into() };
    files::build_once(environment.package_folder(&stored), |folder| {
        fs::create_dir(folder.join("upload"))?;
        Ok(fs::write(folder.join("upload").join(file_name), &package.content.0)?)
    })?;
    Ok(stored)
}

impl Environment {
    pub(in crate::worker) fn packages(&self) -> PathBuf {
        self.folder.join("packages")
    }

    pub(in crate::worker) fn package_folder(&self, package: &StoredPackage) -> PathBuf {
        self.packages().join(&package.folder)
    }

    pub(in crate::worker) fn package_file(&self, package: &StoredPackage) -> PathBuf {
        self.package_folder(package).join("upload").join(&package.file_name)
    }
}

/// Runs a build step in `folder`.
pub fn run_tool(command: &mut Command, folder: &Path, purpose: &str) -> Result<()> {
    hide_own_variables(command);
    let output = command.current_dir(folder).stdin(Stdio::null()).output();
    let output = output.map_err(|error| missing_program(command, &error))?;
    if output.status.success() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let lines: Vec<_> = text.lines().take(TOOL_OUTPUT_LINES).collect();
    Err(Error::invalid(format!("{} could not {purpose}:\n{}", command.get_program().display(), lines.join("\n"))))
}

/// Parkes's own variables may hold its credentials, and pip runs a package's code as a host does.
pub fn hide_own_variables(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PARKES_")) {
        command.env_remove(name);
    }
}

pub fn missing_program(command: &Command, error: &io::Error) -> Error {
    let program = command.get_program().to_string_lossy();
    let advice = match &*program {
        "python3" => "Python functions need Python 3.9 or later",
        "mvn" => "the first Java function needs Maven to fetch Pulsar's API, unless PARKES_JAVA_LIBS names its folder",
        _ => "Java functions need a JDK (java and javac), version 17 or later",
    };
    Error::invalid(format!("cannot run {program} from the PATH of Parkes ({error}); {advice}"))
}
