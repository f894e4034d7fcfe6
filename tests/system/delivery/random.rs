//! Seeded random histories of a whole pipeline: writes, DDL, added partitions, new snapshots and kills.

use fastrand::Rng;

use crate::support::*;

on_routes! {
    a_sink_that_follows_ddl_ends_equal: [#[ignore = "slow"] direct, #[ignore = "slow"] redo],
    a_mismatched_target_ends_equal_or_stops_with_the_cause: [#[ignore = "slow"] direct, #[ignore = "slow"] redo],
}

const STEPS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Key {
    Number,
    TwoColumns,
    TextInAnyCase,
    ExactText,
    None,
}

const KEYS: [Key; 5] = [
    Key::Number,
    Key::TwoColumns,
    Key::TextInAnyCase,
    Key::ExactText,
    Key::None,
];

impl Key {
    /// Returns the columns and the key of a table. Every table has the same columns at first.
    fn definition(self) -> String {
        let collation = if self == Self::ExactText { "bin" } else { "general_ci" };
        let key = match self {
            Self::Number => ", PRIMARY KEY (id)",
            Self::TwoColumns => ", PRIMARY KEY (tenant, id)",
            Self::TextInAnyCase | Self::ExactText => ", PRIMARY KEY (code)",
            Self::None => "",
        };
        format!(
            "(id INT NOT NULL, tenant INT NOT NULL, code VARCHAR(12) COLLATE utf8mb4_{collation} NOT NULL, \
             amount DECIMAL(9,3), photo VARBINARY(20){key})"
        )
    }
}

struct Table {
    name: String,
    key: Key,
    /// The columns that DDL has added.
    added: Vec<String>,
}

struct History {
    worker: Worker,
    fixture: Fixture,
    random: Rng,
    tables: Vec<Table>,
    /// The number for the next new name.
    next_name: usize,
}

impl History {
    fn begin(route: Route, seed: u64, keys: &[Key]) -> Result<Self> {
        let fixture = Fixture::of_source(route, "DO 0")?;
        let mut history = Self {
            worker: fixture.worker()?,
            fixture,
            random: Rng::with_seed(seed),
            tables: Vec::new(),
            next_name: 0,
        };
        for &key in keys {
            history.create_table(key)?;
            history.write(history.tables.len() - 1)?;
        }
        let source = history
            .fixture
            .source_config(json!({"topic.creation.default.partitions": 3}));
        history.worker.rest.create("source", &source)?;
        wait_until_streaming(&history.worker, "source")?;
        Ok(history)
    }

    fn run(&mut self, statement: &str) -> Result<()> {
        println!("{statement:.150}");
        self.fixture.source.run(statement)
    }

    fn new_name(&mut self, prefix: &str) -> String {
        self.next_name += 1;
        format!("{prefix}{}", self.next_name)
    }

    fn create_table(&mut self, key: Key) -> Result<()> {
        let name = self.new_name("t");
        self.run(&format!("CREATE TABLE {name} {}", key.definition()))?;
        self.tables.push(Table {
            name,
            key,
            added: Vec::new(),
        });
        Ok(())
    }

    /// Inserts rows into a table, and then updates, deletes or gives new keys to some of its rows.
    fn write(&mut self, index: usize) -> Result<()> {
        let Table { name, key, added } = &self.tables[index];
        let random = &mut self.random;
        let row = |_| {
            let id = random.u32(..300);
            let letter = if random.bool() { 'k' } else { 'K' };
            let amount = f64::from(random.u32(..100_000)) / 1000.0;
            format!("({id}, {}, '{letter}{id}', {amount}, 'photo{id}')", random.u8(..3))
        };
        let rows = Vec::from_iter((0..80).map(row)).join(",");
        let some = format!("id % 5 = {}", random.u8(..5));
        let change = match (random.u8(..4), added.last()) {
            (0, _) => format!("DELETE FROM {name} WHERE {some}"),
            (1, _) if *key == Key::TextInAnyCase => format!("UPDATE {name} SET code = UPPER(code) WHERE {some}"),
            (1, _) => format!("UPDATE IGNORE {name} SET id = id + 1000 WHERE {some}"),
            (2, Some(column)) => format!("UPDATE {name} SET {column} = NULL WHERE {some}"),
            _ => format!("UPDATE {name} SET amount = amount + 1 WHERE {some}"),
        };
        let insert = format!("INSERT IGNORE INTO {name} (id, tenant, code, amount, photo) VALUES {rows}");
        self.run(&insert)?;
        self.run(&change)
    }

    fn alter(&mut self, index: usize) -> Result<()> {
        let name = self.tables[index].name.clone();
        let new = self.new_name("c");
        let choice = self.random.u8(..14);
        let other = self.random.usize(..self.tables.len());
        if choice == 13 && other != index {
            let other_name = std::mem::replace(&mut self.tables[other].name, name.clone());
            self.tables[index].name.clone_from(&other_name);
            return self.run(&format!(
                "RENAME TABLE {name} TO {new}, {other_name} TO {name}, {new} TO {other_name}"
            ));
        }
        let table = &mut self.tables[index];
        let statement = match (choice, table.added.pop_if(|_| choice < 2)) {
            (0, Some(old)) => format!("ALTER TABLE {name} DROP COLUMN {old}"),
            (_, Some(old)) => {
                table.added.push(new.clone());
                format!("ALTER TABLE {name} RENAME COLUMN {old} TO {new}")
            }
            (0..=3, None) => {
                table.added.push(new.clone());
                format!("ALTER TABLE {name} ADD {new} VARCHAR(9) DEFAULT '{new}'")
            }
            (4, None) => {
                table.added.push(new.clone());
                format!("ALTER TABLE {name} ADD {new} DATETIME DEFAULT CURRENT_TIMESTAMP")
            }
            (5, None) => format!("ALTER TABLE {name} MODIFY amount DECIMAL(9,{})", self.random.u8(1..=3)),
            (6, None) => format!("TRUNCATE TABLE {name}"),
            (7, None) => {
                table.name = format!("t{new}");
                format!("RENAME TABLE {name} TO {}", table.name)
            }
            (8, None) => {
                table.key = KEYS[self.random.usize(..KEYS.len())];
                table.added.clear();
                format!("DROP TABLE {name}; CREATE TABLE {name} {}", table.key.definition())
            }
            (9..=11, None) if table.key == Key::Number => {
                table.key = Key::TwoColumns;
                format!("ALTER TABLE {name} DROP PRIMARY KEY, ADD PRIMARY KEY (tenant, id)")
            }
            (9..=11, None) if table.key == Key::TextInAnyCase => {
                table.key = Key::ExactText;
                format!("ALTER TABLE {name} MODIFY code VARCHAR(12) COLLATE utf8mb4_bin NOT NULL")
            }
            _ => {
                let key = KEYS[self.random.usize(..KEYS.len())];
                return self.create_table(key);
            }
        };
        self.run(&statement)
    }

    /// Does something that changes no row: adds a partition, asks for a snapshot, or kills the worker.
    fn disturb(&mut self, index: usize, may_ask_for_snapshot: bool) -> Result<()> {
        let name = &self.tables[index].name;
        match self.random.u8(..3) {
            0 => {
                println!("adding a partition for {name}");
                let topic = self.fixture.topic(name);
                match self.fixture.kafka.partition_count(&topic)? {
                    0 => Ok(()),
                    count => self.fixture.kafka.add_partitions(&topic, count + 1),
                }
            }
            1 if may_ask_for_snapshot => {
                println!("asking for a snapshot of {name}");
                request_snapshot(&self.worker, &format!("{}.{name}", self.fixture.name))
            }
            _ => {
                println!("killing the worker");
                self.worker.process.kill();
                self.worker = self.fixture.worker()?;
                wait_until_streaming(&self.worker, "source")
            }
        }
    }

    /// Waits until the target has the source's values, whatever other columns it has.
    fn converge(&mut self, table: &str) -> Result<()> {
        let columns = crate::sink::lines(&mut self.fixture.source, &format!("SHOW COLUMNS FROM {table}"))?;
        let names = Vec::from_iter(columns.iter().filter_map(|line| line.split(' ').next()));
        let query = format!("SELECT {} FROM {table}", names.join(", "));
        self.fixture.converge(&self.worker, &query).map(drop)
    }
}

fn a_sink_that_follows_ddl_ends_equal(route: Route) -> Result<()> {
    let mut history = History::begin(route, seed_or(1)?, &KEYS)?;
    let sink = history.fixture.sink_config(json!({
        "tasks.max": 3, "auto.create": true, "auto.evolve": true, "auto.evolve.destructive": true,
    }));
    history.worker.rest.create(&history.fixture.sink_name(), &sink)?;
    for _ in 0..STEPS {
        let index = history.random.usize(..history.tables.len());
        history.write(index)?;
        if history.random.u8(..4) == 0 {
            history.disturb(index, true)?;
        } else {
            history.alter(index)?;
        }
    }
    // The last table is created after all else, so the sink has applied all other DDL once that table has its rows.
    history.create_table(Key::Number)?;
    history.write(history.tables.len() - 1)?;
    for name in Vec::from_iter(history.tables.iter().rev().map(|table| table.name.clone())) {
        history
            .fixture
            .converge(&history.worker, &format!("SELECT * FROM {name}"))?;
    }
    let Fixture { source, target, .. } = &mut history.fixture;
    let mut tables = target.rows("SHOW TABLES")?;
    tables.retain(|row| !row[0].as_ref().unwrap().starts_with("_tidewire"));
    assert_eq!(tables, source.rows("SHOW TABLES")?);
    Ok(())
}

fn a_mismatched_target_ends_equal_or_stops_with_the_cause(route: Route) -> Result<()> {
    // Each case has the source's key, what is different in the target, and words of the error if the sink must stop.
    let cases = [
        (
            Key::TwoColumns,
            ("PRIMARY KEY (tenant, id)", "PRIMARY KEY (id)"),
            Some("key"),
        ),
        (
            Key::ExactText,
            ("utf8mb4_bin", "utf8mb4_general_ci"),
            Some("utf8mb4_general_ci"),
        ),
        (
            Key::None,
            ("VARBINARY(20)", "VARBINARY(20), PRIMARY KEY (id)"),
            Some("key"),
        ),
        (Key::Number, ("DECIMAL(9,3)", "DECIMAL(9,2)"), Some("amount")),
        (Key::Number, ("VARBINARY(20)", "TEXT"), None),
        (Key::TextInAnyCase, ("id INT", "id BIGINT"), None),
        (Key::TextInAnyCase, ("utf8mb4_general_ci", "utf8mb4_bin"), None),
        (Key::None, ("tenant INT", "tenant VARCHAR(9)"), None),
    ];
    let mut history = History::begin(route, seed_or(1)?, &cases.map(|case| case.0))?;
    let sink_of = |history: &History, index: usize| format!("{}-{index}", history.fixture.sink_name());
    // Each target also gets a random choice of differences that are harmless, alone and together.
    let harmless = [
        ("VARBINARY(20)", "TEXT"),
        ("VARBINARY(20)", "LONGBLOB"),
        ("id INT", "id BIGINT"),
        ("id INT", "id DECIMAL(12,0)"),
        ("tenant INT", "tenant BIGINT"),
        ("tenant INT", "extra INT DEFAULT 7, tenant INT"),
        ("VARCHAR(12)", "VARCHAR(40)"),
    ];
    for (index, (key, (from, to), _)) in cases.iter().enumerate() {
        let name = &history.tables[index].name;
        let mut definition = key.definition().replace(from, to);
        for (from, to) in harmless {
            // A row of a table with no key is found by all of the target's columns.
            if history.random.u8(..3) == 0 && !(*key == Key::None && to.starts_with("extra")) {
                definition = definition.replacen(from, to, 1);
            }
        }
        println!("the target of {name} is {definition}");
        history
            .fixture
            .target
            .run(&format!("CREATE TABLE {name} {definition}"))?;
        let mut config = history
            .fixture
            .sink_config(json!({"topics": history.fixture.topic(name), "tasks.max": history.random.u8(1..=2)}));
        config.as_object_mut().unwrap().remove("topics.regex");
        history.worker.rest.create(&sink_of(&history, index), &config)?;
    }
    for _ in 0..STEPS {
        let index = history.random.usize(..cases.len());
        history.write(index)?;
        if history.random.u8(..6) == 0 {
            // A new snapshot of a table with no key would rightly stop the sink.
            history.disturb(index, cases[index].0 != Key::None)?;
        }
    }

    let failure = |history: &History, index, words: &str| {
        wait_for(&format!("sink {index} to stop for {words}"), || {
            let status = history
                .worker
                .rest
                .get(&format!("/connectors/{}/status", sink_of(history, index)))?;
            let mut tasks = status["tasks"].as_array().unwrap().iter();
            let has_stopped = |task: &Value| task["state"] == "FAILED" && task["trace"].to_string().contains(words);
            ensure!(tasks.any(has_stopped), "{status}");
            Ok(())
        })
    };
    for (index, (_, _, cause)) in cases.iter().enumerate() {
        if let Some(words) = cause {
            failure(&history, index, words)?;
            history.worker.rest.delete(&sink_of(&history, index))?;
        }
    }
    for (index, _) in cases.iter().enumerate().filter(|(_, case)| case.2.is_none()) {
        history.converge(&history.tables[index].name.clone())?;
    }
    let last = cases.len() - 1;
    history.run(&format!("TRUNCATE TABLE {}", history.tables[last].name))?;
    failure(&history, last, "DDL on")
}
