//! A function's package on disk, and the command that runs it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::{Launch, files, java, python};
use crate::function::{MAX_PACKAGE_BYTES, Package, Runtime};
use crate::worker::store::StoredPackage;
use crate::worker::{Environment, Error, Result};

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

/// Writes an uploaded package to a folder of its own.
pub fn store_package(environment: &Environment, runtime: Option<Runtime>, package: &Package) -> Result<StoredPackage> {
    let file_name = package.file_name.rsplit(['/', '\\']).next().unwrap_or_default().trim();
    let endings = runtime.map_or(&[][..], Runtime::endings);
    if endings.is_empty() {
        return Err(Error::invalid("a built-in function takes no package"));
    }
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
