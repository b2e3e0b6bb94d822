//! Reading what people write in flags and files.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

/// Reads `250ms`, `30s` or `1h 30m`. The bound makes it safe to add to the clock.
pub fn duration(text: &str) -> Result<Duration, String> {
    const DAY: Duration = Duration::from_secs(24 * 60 * 60);
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= DAY => Ok(duration),
        _ => Err("expected a time of up to a day with its unit, such as 500us, 2ms or 30s".into()),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or("it must be above zero".into())
}

/// A UTF-8 file, without the byte order mark that Windows editors put first.
pub fn read(path: &Path) -> io::Result<String> {
    let text = fs::read_to_string(path)?;
    // Without its mark, UTF-16 passes for UTF-8 that is half NULs.
    if text.contains('\0') {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text"));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned())
}
