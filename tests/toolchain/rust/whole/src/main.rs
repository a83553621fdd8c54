//! Each argument names one thing to try, and gives one line.

use std::collections::HashMap;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{mpsc, Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, panic, process, thread};

struct Noted(Arc<Mutex<Vec<u32>>>, u32);

impl Drop for Noted {
    fn drop(&mut self) {
        self.0.lock().unwrap().push(self.1);
    }
}

fn threads() -> String {
    let (sender, receiver) = mpsc::channel();
    let start = Instant::now();
    thread::scope(|scope| {
        for number in 1..=4 {
            let sender = sender.clone();
            scope.spawn(move || {
                thread::sleep(Duration::from_millis(1));
                (0..number).for_each(|each| _ = whole::through_c(each));
                sender.send((number, whole::CALLS.get())).unwrap();
            });
        }
    });
    drop(sender);
    let calls: HashMap<_, _> = receiver.iter().collect();
    assert!(start.elapsed() >= Duration::from_millis(1));
    format!("{:?}", [1, 2, 3, 4].map(|each| calls[&each]))
}

fn panics() -> String {
    panic::set_hook(Box::new(|_| ()));
    let dropped = Arc::new(Mutex::new(Vec::new()));
    let shared = dropped.clone();
    let outcome = thread::spawn(move || {
        let _outer = Noted(shared.clone(), 2);
        let caught = panic::catch_unwind(|| {
            let _inner = Noted(shared.clone(), 1);
            whole::through_c(-1)
        });
        panic::resume_unwind(caught.unwrap_err())
    });
    let message = outcome.join().unwrap_err().downcast::<&str>().unwrap();
    format!("{message} {:?}", dropped.lock().unwrap())
}

fn files() -> std::io::Result<String> {
    fs::create_dir_all("made/here")?;
    fs::write("made/here/a", "some text")?;
    fs::copy("made/here/a", "made/here/b")?;
    fs::rename("made/here/b", "made/c")?;
    let size = fs::metadata("made/c")?.len();
    let entries = fs::read_dir("made")?.count();
    let text = fs::read_to_string(fs::canonicalize("made/here/../c")?)?;
    fs::remove_dir_all("made")?;
    Ok(format!("{text} {size} {entries} {}", fs::exists("made")?))
}

fn sockets(address: &str) -> std::io::Result<String> {
    let listener = TcpListener::bind(address)?;
    TcpStream::connect(listener.local_addr()?)?.write_all(b"over TCP")?;
    let mut text = String::new();
    listener.accept()?.0.read_to_string(&mut text)?;
    Ok(text)
}

fn numbers() -> String {
    let large = black_box([7u8; 100_000]); // a frame that needs stack probes
    let sum: u32 = large.iter().map(|&each| u32::from(each)).sum();
    let quotient = black_box(u128::MAX) / black_box(10u128.pow(30));
    let fused = black_box(2f64).mul_add(3.0, 0.5).powf(black_box(2.0));
    let has_avx512 = is_x86_feature_detected!("avx512f");
    format!("{sum} {quotient} {fused} {has_avx512}")
}

fn child() -> std::io::Result<String> {
    let output = process::Command::new(env::current_exe()?)
        .arg("version")
        .output()?;
    Ok(format!(
        "{} {}",
        String::from_utf8_lossy(&output.stdout).trim(),
        output.status
    ))
}

#[inline(never)]
fn backtrace() -> String {
    let text = std::backtrace::Backtrace::force_capture().to_string();
    format!(
        "{:?}",
        ["whole::backtrace", "whole::main"].map(|name| text.contains(name))
    )
}

#[allow(unconditional_recursion)]
fn overflow(depth: u64) -> u64 {
    black_box([depth; 4000])[1] + overflow(depth + 1) * black_box(2)
}

fn main() {
    for argument in env::args().skip(1) {
        let (name, value) = argument.split_once('=').unwrap_or((&argument, ""));
        let line = match name {
            "version" => Ok(whole::version().to_string()),
            "macro" => Ok(macros::libc_of_the_macro!().to_string()),
            "threads" => Ok(threads()),
            "panics" => Ok(panics()),
            "files" => files(),
            "read" => fs::read_to_string(value),
            "sockets" => sockets(value),
            "numbers" => Ok(numbers()),
            "child" => child(),
            "backtrace" => Ok(backtrace()),
            "overflow" => Ok(thread::spawn(|| overflow(0)).join().unwrap().to_string()),
            _ => panic!("no such thing as {name}"),
        };
        println!(
            "{}",
            line.unwrap_or_else(|error| format!("{:?}", error.kind()))
        );
    }
}
