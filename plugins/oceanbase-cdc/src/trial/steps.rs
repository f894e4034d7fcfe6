//! What a trial does to the scratch table, in order.

use tidewire_sdk::DdlKind;

use self::Statement::*;
use self::Work::*;

/// One statement of a transaction. Each changes at most one row, so the order of the changes is certain.
#[derive(Clone, Copy)]
pub enum Statement {
    /// Inserts the row with this key, with edge values.
    Insert(u32),
    /// Gives every column of the row with this key its next edge value.
    UpdateAll(u32),
    /// Applies these assignments to the row with this key.
    Update(u32, &'static str),
    ChangeKey(u32, u32),
    Delete(u32),
    Savepoint,
    RollBackToSavepoint,
    RollBack,
}

pub enum Work {
    Transactions(&'static [&'static [Statement]]),
    /// A statement in which `{}` stands for the table.
    Ddl(DdlKind, &'static str),
    Snapshot,
}

/// The lengths of the repeated parts are odd, so that pieces of a value which are joined in the wrong order show.
const LARGE_VALUES: &str =
    "c_longtext = REPEAT('大きな値 abcd', 20000), c_longblob = REPEAT(x'00ff27805c0a01', 150000)";

/// The name and the work of each step. Keys from 1000 on are kept for markers.
#[rustfmt::skip]
pub const STEPS: &[(&str, Work)] = &[
    ("inserts of every type", Transactions(&[
        &[Insert(0)], &[Insert(1)], &[Insert(2)], &[Insert(3)], &[Insert(4)], &[Insert(5)],
    ])),
    ("updates of every type", Transactions(&[
        &[UpdateAll(0)], &[UpdateAll(1), UpdateAll(2)], &[UpdateAll(3), UpdateAll(4), UpdateAll(5)],
    ])),
    ("one transaction on many keys", Transactions(&[&[
        Insert(17), Insert(10), Insert(15), Insert(12), Update(2, "c_bigint = 1"), Insert(13), Insert(14), Delete(3),
        Insert(11), Insert(16),
    ]])),
    ("large values", Transactions(&[
        &[Update(4, LARGE_VALUES)], &[Update(4, "c_bigint = 2")], &[Update(16, LARGE_VALUES)],
    ])),
    ("key changes", Transactions(&[&[ChangeKey(10, 21)], &[ChangeKey(12, 20)]])),
    ("deletes", Transactions(&[&[Delete(0)], &[Delete(16)], &[Delete(5), Delete(17)]])),
    ("rollbacks", Transactions(&[
        &[Insert(30), Savepoint, Insert(31), Delete(1), Update(2, "c_bigint = 3"), RollBackToSavepoint, Insert(32)],
        &[Insert(33), Delete(2), RollBack],
    ])),
    ("all rows", Snapshot),
    ("ADD COLUMN", Ddl(DdlKind::Alter, "ALTER TABLE {} ADD COLUMN added INT DEFAULT 7")),
    ("changes after ADD COLUMN", Transactions(&[&[Update(1, "added = 8"), Insert(40)]])),
    ("CHANGE COLUMN, to rename", Ddl(DdlKind::Alter, "ALTER TABLE {} CHANGE COLUMN added renamed INT DEFAULT 7")),
    ("changes after the rename", Transactions(&[&[Update(2, "renamed = 9"), Insert(41)]])),
    ("DROP COLUMN", Ddl(DdlKind::Alter, "ALTER TABLE {} DROP COLUMN c_smallint")),
    ("changes after DROP COLUMN", Transactions(&[&[UpdateAll(13), Insert(42), Delete(14)]])),
    ("all rows after DDL", Snapshot),
    ("TRUNCATE", Ddl(DdlKind::Truncate, "TRUNCATE TABLE {}")),
    ("changes after TRUNCATE", Transactions(&[&[Insert(1)], &[UpdateAll(1)]])),
];
