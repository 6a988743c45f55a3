pub use std::os::unix::net::UnixStream as Socket;
use std::{io, os::fd::AsRawFd};

pub fn socket_pair() -> io::Result<(Socket, Socket)> {
    Socket::pair()
}

/// What Python knows a socket by.
pub fn socket_number(socket: &Socket) -> u64 {
    socket.as_raw_fd() as u64
}
