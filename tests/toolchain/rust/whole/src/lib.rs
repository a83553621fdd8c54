use std::cell::Cell;

extern "C-unwind" {
    fn apply_twice(function: extern "C-unwind" fn(i32) -> i32, value: i32) -> i32;
}

thread_local!(pub static CALLS: Cell<u32> = const { Cell::new(0) });

extern "C-unwind" fn double(value: i32) -> i32 {
    CALLS.set(CALLS.get() + 1);
    assert!(value >= 0, "negative");
    value * 2
}

/// ```
/// assert_eq!(whole::through_c(1), 5);
/// ```
pub fn through_c(value: i32) -> i32 {
    unsafe { apply_twice(double, value) }
}

pub fn version() -> &'static str {
    "first"
}

#[cfg(test)]
mod tests {
    #[test]
    fn calls_c() {
        assert_eq!(super::through_c(10), 41);
    }

    #[test]
    #[should_panic(expected = "negative")]
    fn panics_through_c() {
        super::through_c(-1);
    }

    #[test]
    #[ignore]
    fn fails() {
        assert_eq!(super::through_c(0), 0);
    }
}
