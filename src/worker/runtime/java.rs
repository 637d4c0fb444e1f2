//! Java packages, and the Java host, which is compiled on first use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde::Deserialize;

use super::code::Code;
use super::tool::{missing_program, run_tool};
use super::{Launch, files};
use crate::worker::{Environment, Error, Result};

/// Names a folder that has Pulsar's jars, such as the `lib` of a Pulsar 4 distribution.
const LIBRARIES_VARIABLE: &str = "PARKES_JAVA_LIBS";

const POM: &files::Sources = &files::sources!["java": "pom.xml"];
const HOST: &files::Sources = &files::sources!["java":
    "Batch.java",
    "Channel.java",
    "FunctionLogger.java",
    "Host.java",
    "HostContext.java",
    "InputMessage.java",
    "OutputMessage.java",
    "PackageLoader.java",
    "Schemas.java",
    "Setup.java",
    "State.java"
];

pub fn code(launch: &Launch, flags: &[&str], package: PathBuf, unpacked: PathBuf) -> Result<Code> {
    let config = launch.config();
    let is_nar = files::open_zip(&package)?
        .file_names()
        .flatten()
        .any(|name| name.starts_with("META-INF/bundled-dependencies/"));
    let (paths, named_class) = if is_nar || files::has_ending(&package, "nar") {
        let nar = files::build_once(unpacked, |folder| files::unzip(&package, folder))?;
        let jars = files::list(&nar.join("META-INF/bundled-dependencies"));
        ([vec![nar.clone()], jars].concat(), function_class(&nar))
    } else {
        (vec![package], None)
    };
    let unnamed = || Error::invalid("a Java function needs className, or a NAR whose pulsar-io.yaml has functionClass");
    let class_name = config.class_name.clone().or(named_class).ok_or_else(unnamed)?;
    let mut command = Command::new("java");
    // The default collector would keep threads busy that the broker needs. `runtimeFlags` may choose another.
    let chooses_collector = flags.iter().any(|flag| flag.starts_with("-XX:+Use") && flag.ends_with("GC"));
    command.args((!chooses_collector).then_some("-XX:+UseSerialGC")).arg("-Dfile.encoding=UTF-8");
    command.args(config.resources.and_then(|it| it.ram).filter(|&ram| ram > 0).map(|ram| format!("-Xmx{ram}")));
    command.args(flags).arg("-cp").arg(class_path(&launch.environment)?).arg("parkes.host.Host");
    Ok(Code { command, paths, class_name })
}

fn function_class(nar: &Path) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Definition {
        function_class: String,
    }
    let text = fs::read_to_string(nar.join("META-INF/services/pulsar-io.yaml")).ok()?;
    Some(serde_yaml::from_str::<Definition>(&text).ok()?.function_class)
}

/// The host's classes and Pulsar's jars.
fn class_path(environment: &Environment) -> Result<OsString> {
    let _one_build = environment.building.lock();
    let host = environment.hosts.join(files::versioned("java", HOST));
    if !host.exists() {
        // Found out before the download, since a missing JDK is the likelier cause of any failure there.
        let mut javac = Command::new("javac");
        javac.arg("-version").output().map_err(|error| missing_program(&javac, &error))?;
    }
    let jars = libraries(environment)?.join("*");
    let host = files::build_once(host, |folder| {
        files::write_sources(folder, HOST)?;
        let mut javac = Command::new("javac");
        javac.args(["-J-XX:TieredStopAtLevel=1", "--release", "17", "-proc:none", "-nowarn", "-d", "classes", "-cp"]);
        run_tool(
            javac.arg(&jars).args(HOST.iter().map(|(name, _)| name)),
            folder,
            "compile the Java host (it needs JDK 17 or later)",
        )
    })?;
    env::join_paths([host.join("classes"), jars])
        .map_err(|_| Error::invalid("Java cannot use a folder with `:` in its path"))
}

fn libraries(environment: &Environment) -> Result<PathBuf> {
    if let Some(folder) = env::var_os(LIBRARIES_VARIABLE).filter(|folder| !folder.is_empty()) {
        let folder = std::path::absolute(folder)?;
        let has_api = files::list(&folder).iter().any(|jar| jar.to_string_lossy().contains("pulsar-functions-api"));
        let lacking = format!("{LIBRARIES_VARIABLE} names {}, which has no pulsar-functions-api jar", folder.display());
        return if has_api { Ok(folder) } else { Err(Error::Invalid(lacking)) };
    }
    let folder = files::build_once(environment.hosts.join(files::versioned("java-libraries", POM)), |folder| {
        files::write_sources(folder, POM)?;
        let mut maven = Command::new("mvn");
        maven.args(["-B", "-q", "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]);
        run_tool(&mut maven, folder, &format!("fetch Pulsar's API (without a network, set {LIBRARIES_VARIABLE})"))
    })?;
    Ok(folder.join("lib"))
}
