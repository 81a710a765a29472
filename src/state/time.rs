//! Times are microseconds since 1970.

pub const SECOND: u64 = 1_000_000;

pub fn timestamp(micros: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(i64::try_from(micros).unwrap_or(i64::MAX))
        .unwrap_or(jiff::Timestamp::MAX)
}
