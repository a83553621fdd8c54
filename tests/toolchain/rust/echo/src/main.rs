//! Echoes each connection, drops one that is silent at first, and ends on SIGTERM.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use tokio::io::{self, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{signal, SignalKind};

static ECHOED: AtomicU64 = AtomicU64::new(0);

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    tokio::time::timeout(Duration::from_secs(5), stream.peek(&mut [0])).await??;
    let (mut reader, mut writer) = stream.split();
    ECHOED.fetch_add(io::copy(&mut reader, &mut writer).await?, Ordering::SeqCst);
    writer.shutdown().await
}

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).expect("an address to listen on");
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(4)
        .enable_all()
        .build()?
        .block_on(async {
            let mut stop = signal(SignalKind::terminate())?;
            let listener = TcpListener::bind(address).await?;
            println!("listening");
            tokio::spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(echo(stream));
                }
            });
            stop.recv().await;
            println!("echoed {} bytes", ECHOED.load(Ordering::SeqCst));
            Ok(())
        })
}
