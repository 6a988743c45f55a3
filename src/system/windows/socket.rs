pub use std::net::TcpStream as Socket;
use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    os::windows::io::AsRawSocket,
};

pub fn socket_pair() -> io::Result<(Socket, Socket)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = Socket::connect(listener.local_addr()?)?;
    near.set_nodelay(true)?;
    loop {
        // Another program may have connected first.
        let (far, from) = listener.accept()?;
        if from == near.local_addr()? {
            return Ok((near, far));
        }
    }
}

pub fn socket_number(socket: &Socket) -> u64 {
    socket.as_raw_socket()
}
