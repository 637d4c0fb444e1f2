//! Installing and loading a function's code, while other changes go ahead.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::scope;

use super::*;

/// Python code that stands still until the test lets it go on.
struct Gate(PathBuf);

impl Gate {
    fn new(parkes: &Parkes, name: &str) -> Self {
        let folder = parkes.scratch().join(name);
        fs::create_dir(&folder).unwrap();
        Self(folder)
    }

    /// It notes the variables that it has.
    fn code(&self) -> String {
        format!(
            "import os, pathlib, time\n\
             gate = pathlib.Path({:?})\n\
             (gate / 'variables').write_text(' '.join(os.environ))\n\
             (gate / 'reached').touch()\n\
             while not (gate / 'open').exists(): time.sleep(0.02)\n",
            self.0
        )
    }

    /// Runs `parkes functions WORDS… FILE`, and `meanwhile` while that stands at the gate.
    fn hold(&self, parkes: &Parkes, words: &str, file: &str, meanwhile: impl FnOnce()) -> Outcome {
        scope(|scope| {
            let command = scope.spawn(|| functions(parkes, words, &[file]));
            let reached = || (self.0.join("reached").exists() || command.is_finished()).then_some(());
            eventually("the gate is reached", reached);
            // The gate opens whatever happens, or a failure would wait for the command.
            let done = catch_unwind(AssertUnwindSafe(meanwhile));
            let has_waited = !command.is_finished();
            fs::write(self.0.join("open"), "").unwrap();
            let outcome = command.join().unwrap();
            assert!(done.is_ok() && has_waited, "{outcome:?}");
            outcome
        })
    }

    /// A module that stands at the gate while it loads.
    fn module(&self, name: &str) -> String {
        let file = self.0.join(format!("{name}.py"));
        fs::write(&file, format!("{}def process(input):\n    return 'slow'\n", self.code())).unwrap();
        file.display().to_string()
    }
}

fn compression(parkes: &Parkes, name: &str) -> Value {
    parkes.json(&["functions", "get", name])["producerConfig"]["compressionType"].clone()
}

fn roll_out_zstd(parkes: &Parkes) {
    parkes.run(&["rollout", "--set", "compressionType=ZSTD", "--watch", "0", "--yes"]).success();
}

#[test]
fn a_rollback_does_not_wait_for_pip_which_has_no_variable_of_parkes() {
    let mut parkes = Parkes::stopped();
    parkes.write("conf/functions_worker.yml", "installUserCodeDependencies: true\n");
    parkes.serve(&[]);
    roll_out_zstd(&parkes);
    // The requirement is a folder whose build backend stands at the gate, and then hands over a finished wheel.
    let gate = Gate::new(&parkes, "lib");
    let wheel = python::write_wheel(&parkes);
    let build =
        format!("import shutil\ndef build_wheel(to, *_, **__): return os.path.basename(shutil.copy({wheel:?}, to))\n");
    fs::write(gate.0.join("backend.py"), gate.code() + &build).unwrap();
    let project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
    fs::write(gate.0.join("pyproject.toml"), project).unwrap();
    let zip = python::write_app(&parkes, &gate.0.display().to_string());

    let roll_back = || drop(parkes.run(&["rollback", "--yes"]).success());
    gate.hold(&parkes, "create --name f --inputs in --output out --classname main --py", &zip, roll_back).success();
    assert_eq!(compression(&parkes, "f"), "LZ4");
    assert_eq!(trigger(&parkes, "f", "abc").success(), "cba\n");
    let variables = fs::read_to_string(gate.0.join("variables")).unwrap();
    assert!(variables.contains("USER") && !variables.contains("PARKES_"), "{variables}");
}

#[test]
fn a_slow_update_applies_on_top_of_a_rollback_and_an_update_that_overtake_it() {
    let parkes = Parkes::start();
    create_python(&parkes, "f", "echo", "");
    roll_out_zstd(&parkes);
    let gate = Gate::new(&parkes, "gate");
    let overtake = || {
        parkes.run(&["rollback", "--yes"]).success();
        functions(&parkes, "update f --parallelism 2", &[]).success();
    };
    gate.hold(&parkes, "update f --py", &gate.module("echo"), overtake).success();
    assert_eq!(compression(&parkes, "f"), "LZ4");
    assert_eq!(parkes.json(&["functions", "get", "f"])["parallelism"], 2);
    assert_eq!(trigger(&parkes, "f", "x").success(), "slow\n");
    await_packages(&parkes, 1);
}

#[test]
fn a_slow_change_that_no_longer_fits_is_refused_and_leaves_nothing_behind() {
    let parkes = Parkes::start();
    let gate = Gate::new(&parkes, "create");
    let words = "create --name f --inputs in --classname echo --py";
    gate.hold(&parkes, words, &gate.module("echo"), || create_python(&parkes, "f", "echo", ""))
        .failure(1, "already exists");

    let gate = Gate::new(&parkes, "update");
    let rename =
        || drop(functions(&parkes, "update f --classname native --py", &[&python_file("native.py")]).success());
    gate.hold(&parkes, "update f --py", &gate.module("echo"), rename).failure(1, "No module named 'native'");
    assert_eq!(trigger(&parkes, "f", "x").success(), "str:x\n");
    await_packages(&parkes, 1);
}
