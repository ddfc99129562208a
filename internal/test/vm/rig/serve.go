package rig

import (
	"net"
	"net/netip"
)

// Serve answers ListenRemote with sockets from listen, until l is closed.
func Serve(l net.Listener, listen func(netip.AddrPort) (*net.UDPConn, error)) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go serve(newStream(conn), listen)
	}
}

// serve hangs up on any error, which fails the guest's next read.
func serve(s stream, listen func(netip.AddrPort) (*net.UDPConn, error)) {
	defer func() { _ = s.Close() }()
	local, _, err := s.next()
	if err != nil {
		return
	}
	udp, err := listen(local)
	if err != nil {
		_ = s.send(local, []byte(err.Error()))
		return
	}
	defer func() { _ = udp.Close() }()
	if s.send(udp.LocalAddr().(*net.UDPAddr).AddrPort(), nil) != nil {
		return
	}
	go func() {
		buf := make([]byte, maxData)
		for {
			n, from, err := udp.ReadFromUDPAddrPort(buf)
			if err != nil || s.send(from, buf[:n]) != nil {
				return
			}
		}
	}()
	for {
		to, data, err := s.next()
		if err != nil {
			return
		}
		if _, err := udp.WriteToUDPAddrPort(data, to); err != nil {
			return
		}
	}
}
