fn main() {
    let name = std::env::args().nth(1).unwrap_or("world".into());
    let greeter = std::thread::spawn(move || format!("Hello, {name}, from Rust!"));
    println!("{}", greeter.join().unwrap());
}
