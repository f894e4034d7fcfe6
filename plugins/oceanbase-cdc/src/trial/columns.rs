//! The types of the scratch table's columns, and their edge values.

/// A type, and the SQL for its edge values.
type ColumnType = (&'static str, &'static [&'static str]);

/// Rows with consecutive keys take turns at each type's values, and then have NULL, in a cycle of this length.
const CYCLE: u32 = 6;

/// The types that every supported server has.
#[rustfmt::skip]
pub const COMMON: &[ColumnType] = &[
    ("BOOLEAN", &["TRUE", "FALSE"]),
    ("TINYINT", &["-128", "127", "-1"]),
    ("TINYINT UNSIGNED", &["255", "0"]),
    ("SMALLINT", &["-32768", "32767"]),
    ("SMALLINT UNSIGNED", &["65535"]),
    ("MEDIUMINT", &["-8388608", "8388607", "-1"]),
    ("MEDIUMINT UNSIGNED", &["16777215"]),
    ("INT", &["-2147483648", "2147483647"]),
    ("INT UNSIGNED", &["4294967295"]),
    ("BIGINT", &["-9223372036854775808", "9223372036854775807"]),
    ("BIGINT UNSIGNED", &["18446744073709551615", "9223372036854775808", "0"]),
    ("FLOAT", &["3.14", "-1.17549435e-38", "16777216", "3.4028234e38", "1.2345678"]),
    ("DOUBLE", &["0.1", "-1.7976931348623157e308", "2.2250738585072014e-308", "1e21"]),
    ("DECIMAL(9,9)", &["0.000000001", "-0.999999999"]),
    ("DECIMAL(12,2)", &["0", "-0.01", "9999999999.99", "12.50"]),
    ("DECIMAL(38,0)", &["-99999999999999999999999999999999999999", "1000000000"]),
    ("DECIMAL(65,30)", &["-99999999999999999999999999999999999.999999999999999999999999999999", "1e-30"]),
    ("BIT(1)", &["1", "0"]),
    ("BIT(64)", &["18446744073709551615", "258"]),
    ("CHAR(100)", &["'ab  '", "''", "' 中'", "REPEAT('😀', 100)"]),
    ("VARCHAR(300)", &[r#"'a"b\\c''d'"#, r"'\0\n\t\Z '", "''", "'NULL'", "REPEAT('汉', 300)"]),
    ("TINYTEXT", &["'tiny'", "''"]),
    ("TEXT", &["''", "REPEAT('é', 2048)", "REPEAT('x', 4097)"]),
    ("MEDIUMTEXT", &["REPEAT('文字x', 10000)", "''"]),
    ("LONGTEXT", &["'long '"]),
    ("BINARY(4)", &["x'00ff'", "x''", "x'20202020'"]),
    ("VARBINARY(300)", &["x'00275c22ff00'", "x''"]),
    ("TINYBLOB", &["x'00'"]),
    ("BLOB", &["x''", "REPEAT(x'fffe00', 2000)"]),
    ("MEDIUMBLOB", &["x'ff00'"]),
    ("LONGBLOB", &["x'80'"]),
    ("ENUM('new','2','it''s','中')", &["'中'", "'2'", "'it''s'", "'new'"]),
    ("SET('a','b','c','d','e','f','g','h','i')", &["'a,i'", "''", "'b'"]),
    ("YEAR", &["1901", "2155", "0"]),
    ("DATE", &["'1000-01-01'", "'9999-12-31'", "'1969-12-31'", "'2024-02-29'", "'0000-00-00'"]),
    ("TIME", &["'-838:59:59'", "'838:59:59'", "'00:00:00'"]),
    ("TIME(2)", &["'-00:00:00.12'", "'23:59:59.01'"]),
    ("TIME(6)", &["'-00:00:00.000001'", "'12:34:56.789012'"]),
    ("DATETIME", &["'1000-01-01 00:00:00'", "'9999-12-31 23:59:59'", "'0000-00-00 00:00:00'"]),
    ("DATETIME(6)", &["'1969-12-31 23:59:59.999999'", "'2026-03-08 02:30:00.4'"]),
    ("TIMESTAMP", &["'1970-01-01 00:00:01'", "'2038-01-19 03:14:07'", "'0000-00-00 00:00:00'"]),
    ("TIMESTAMP(6)", &["'2026-11-01 05:30:00.000001'"]),
];

/// The types that a server may lack. Each is added to the table by a statement of its own.
#[rustfmt::skip]
pub const OPTIONAL: &[ColumnType] = &[
    ("VARCHAR(9) CHARSET gbk", &["'订单 é'"]),
    ("VARCHAR(9) CHARSET latin1", &["'café €'"]),
    ("VARCHAR(9) CHARSET utf16", &["'a中😀'"]),
    ("JSON", &[r#"'{"b": [1, -2.5, true, null], "aa": {"中": "q\\"\\n"}}'"#, "'null'", r#"'"text"'"#, "'[]'"]),
    ("POINT", &["POINT(1.5, -2)"]),
    ("GEOMETRY", &["ST_GeomFromText('POLYGON((0 0, 1 0, 1 1, 0 0))')", "ST_GeomFromText('LINESTRING(0 0, 1 2)')"]),
    ("VECTOR(3)", &["'[1.5,-2,0]'", "'[0.25,65536,-0.125]'"]),
    ("ARRAY(INT)", &["'[1,null,-2147483648]'", "'[]'"]),
    ("MAP(INT,INT)", &["'{1:2,3:null}'"]),
    ("SPARSEVECTOR", &["'{1:1.5,70:-2}'"]),
    ("ROARINGBITMAP", &["rb_from_string('1,2,70000')"]),
];

/// The name of the column of this type, such as `c_decimal_12_2`. The labels of an ENUM or a SET are not part of it.
pub fn name_of(declared: &str) -> String {
    let start = declared.split('\'').next().unwrap_or_default().to_lowercase();
    let words = start
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty());
    format!("c_{}", words.collect::<Vec<_>>().join("_"))
}

/// The SQL for a column's value in the row with this `number`, or `None` if the column is not one of these lists'.
pub fn value_of(column: &str, number: u32) -> Option<&'static str> {
    let (_, values) = COMMON.iter().chain(OPTIONAL).find(|(ty, _)| name_of(ty) == column)?;
    Some(values.get((number % CYCLE) as usize).unwrap_or(&"NULL"))
}

/// Whether Tidewire is known not to capture a column of this type.
pub fn is_uncapturable(declared: &str, in_oceanbase_binlog: bool) -> bool {
    declared == "ROARINGBITMAP" || in_oceanbase_binlog && is_collection(declared)
}

pub fn is_collection(declared: &str) -> bool {
    let declared = declared.to_lowercase();
    ["vector", "array", "map(", "[]"]
        .iter()
        .any(|word| declared.contains(word))
}
