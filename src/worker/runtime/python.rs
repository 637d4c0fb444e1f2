//! Python packages, and the Python host.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::code::Code;
use super::tool::run_tool;
use super::{Launch, files};
use crate::worker::Result;

const HOST: &files::Sources = &files::sources!["python":
    "__main__.py",
    "parkes_host/__init__.py",
    "parkes_host/codec.py",
    "parkes_host/context.py",
    "parkes_host/host.py",
    "parkes_host/sdk.py",
    "parkes_host/wire.py"
];

pub fn code(launch: &Launch, flags: &[&str], package: &Path, unpacked: PathBuf) -> Result<Code> {
    let host = launch.environment.hosts.join(files::versioned("python", HOST));
    let host = files::build_once(host, |folder| files::write_sources(folder, HOST))?;
    let paths = if files::has_ending(package, "py") {
        vec![package.with_file_name("")]
    } else {
        let install = launch.environment.install_dependencies;
        let unpacked = files::build_once(unpacked, |folder| unpack(package, folder, install))?;
        let root = root(&unpacked);
        vec![root.join("src"), unpacked.join("code"), root, unpacked.join("dependencies")]
    };
    let mut command = Command::new("python3");
    command.arg("-u").args(flags).arg(host).env("PYTHONIOENCODING", "utf-8:backslashreplace");
    Ok(Code { command, paths, class_name: launch.config().class_name.clone().unwrap_or_default() })
}

/// Pulsar's layout is `X.zip` holding `X/src`, with wheels in `X/deps`. A wheel, or a zip of modules, is its own root.
fn root(unpacked: &Path) -> PathBuf {
    let code = unpacked.join("code");
    files::list(&code).into_iter().find(|folder| folder.join("src").is_dir()).unwrap_or(code)
}

fn unpack(package: &Path, folder: &Path, install_dependencies: bool) -> Result<()> {
    files::unzip(package, &folder.join("code"))?;
    let (root, dependencies) = (root(folder), folder.join("dependencies"));
    let requirements = root.join("requirements.txt");
    if install_dependencies && (files::has_ending(package, "whl") || requirements.exists()) {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--target"])
            .arg(dependencies)
            .arg("--find-links")
            .arg(root.join("deps"));
        if requirements.exists() {
            pip.arg("-r").arg(requirements)
        } else {
            pip.arg(package)
        };
        return run_tool(&mut pip, folder, "install the package's dependencies");
    }
    let wheels = files::list(&root.join("deps")).into_iter().filter(|path| files::has_ending(path, "whl"));
    wheels.into_iter().try_for_each(|wheel| files::unzip(&wheel, &dependencies))
}
