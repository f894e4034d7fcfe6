//! Shows that the seeded histories on the simulated cluster can fail. Each weakening takes one part out of the rule by
//! which the redo reader releases transactions, in a copy of the source, and the histories must then fail.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use tidewire_testbed::Servers;

use crate::cargo::{self, cargo};

const READER_SOURCE: &str = "plugins/clients/oceanbase-redo/src";
const ORDER: &str = "transaction/order.rs";

struct Weakening {
    name: &'static str,
    file: &'static str,
    right: &'static str,
    wrong: &'static str,
}

const WEAKENINGS: [Weakening; 9] = [
    Weakening {
        name: "a prepare places no hold",
        file: ORDER,
        right: "holds.push((stream, scn.saturating_sub(1)));",
        wrong: "holds.push((stream, scn.max(Scn::MAX)));",
    },
    Weakening {
        name: "a hold is lifted by its own stream's commit",
        file: ORDER,
        right: "undecided.awaited.retain(|own| *own != stream);",
        wrong: "undecided.awaited.retain(|own| *own != stream); undecided.holds.retain(|(own, _)| *own != stream);",
    },
    Weakening {
        name: "a transaction that committed before the start keeps its holds",
        file: ORDER,
        right: "drop(self.undecided.remove(&id))",
        wrong: "drop(self.undecided.get(&id))",
    },
    Weakening {
        name: "an abort lifts no hold",
        file: ORDER,
        right: "undecided.get_mut().holds.retain(|(own, _)| *own != stream);",
        wrong: "undecided.get_mut();",
    },
    Weakening {
        name: "a stream that has ended keeps its time",
        file: ORDER,
        right: "self.times.remove(&stream);",
        wrong: "",
    },
    Weakening {
        name: "later transactions do not wait for a new stream",
        file: ORDER,
        right: "vacant.insert(self.released);",
        wrong: "vacant.insert(self.released + 1_000_000_000);",
    },
    Weakening {
        name: "a commit that a transfer has brought counts as a participant's",
        file: ORDER,
        right: "if !participants.contains(&stream) {",
        wrong: "if participants.is_empty() {",
    },
    Weakening {
        name: "commit info places a hold",
        file: "transaction/assembler.rs",
        right: "State::Unrelated | State::Open => {",
        wrong: "State::Open if transaction.has_all_positions => {
                    self.open.insert(id, transaction);
                    return Ok(Step::Prepared(id));
                }
                State::Unrelated | State::Open => {",
    },
    Weakening {
        name: "streams are kept level with the lowest hold",
        file: "reader/task.rs",
        right: "let lowest_time = self.order.lowest_time();",
        wrong: "let lowest_time = self.order.time_of(0);",
    },
];

pub fn run() -> Result<()> {
    let servers = Servers::start()?;
    let copy = cargo::target()?.join("weakened/source");
    // The copy has a target directory of its own, because cargo could take a weakened build for that of the real source.
    let target = cargo::target()?.join("weakened/target");
    let _ = fs::remove_dir_all(&copy);
    fs::create_dir_all(&copy)?;
    let copy_files = "git ls-files -z --cached --others --exclude-standard | xargs -0 cp -p --parents -t \"$0\"";
    cargo::run(Command::new("sh").args(["-c", copy_files]).arg(&copy))?;
    for weakening in WEAKENINGS {
        let Weakening { name, right, wrong, .. } = weakening;
        let path = copy.join(READER_SOURCE).join(weakening.file);
        let source = fs::read_to_string(&path)?;
        ensure!(
            source.matches(right).count() == 1,
            "{} does not have `{right}` once",
            weakening.file
        );
        fs::write(&path, source.replace(right, wrong))?;
        let output = cargo(&[
            "test",
            "--locked",
            "-p",
            "tidewire-oceanbase-redo",
            "--test",
            "cluster",
            "each_transaction",
        ])
        .current_dir(&copy)
        .env("CARGO_TARGET_DIR", &target)
        .envs(servers.endpoints.variables())
        .output()?;
        fs::write(&path, source)?;
        let text = [output.stderr, output.stdout].concat();
        let text = String::from_utf8_lossy(&text);
        // Only a wrong history names its seed. A failed build or a missing server does not.
        let failure = text
            .split_once(": seed ")
            .map(|(_, rest)| rest.split_whitespace().take(24));
        ensure!(failure.is_some(), "the histories missed that {name}:\n{text}");
        let failure = Vec::from_iter(failure.into_iter().flatten()).join(" ");
        println!("The histories caught that {name}: seed {failure}");
    }
    Ok(())
}
