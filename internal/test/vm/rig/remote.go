package rig

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

// remote is a kernel UDP socket of the host, seen from the guest.
type remote struct {
	stream
	local   netip.AddrPort
	reading sync.Mutex
}

// ListenRemote binds a kernel UDP socket to local on the host that serves at
// control. WriteTo returns before the host has sent; Close waits for the host.
func ListenRemote(control, local netip.AddrPort) (net.PacketConn, error) {
	conn, err := net.Dial("tcp", control.String())
	if err != nil {
		return nil, err
	}
	r := &remote{stream: newStream(conn)}
	var refusal []byte
	if err = r.send(local, nil); err == nil {
		r.local, refusal, err = r.next()
	}
	if len(refusal) > 0 {
		err = fmt.Errorf("on the host: %s", refusal)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return r, nil
}

func (r *remote) LocalAddr() net.Addr { return net.UDPAddrFromAddrPort(r.local) }

func (r *remote) ReadFrom(p []byte) (int, net.Addr, error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	from, data, err := r.next()
	if err != nil {
		return 0, nil, err
	}
	return copy(p, data), net.UDPAddrFromAddrPort(from), nil
}

func (r *remote) WriteTo(p []byte, addr net.Addr) (int, error) {
	to, ok := addr.(*net.UDPAddr)
	if !ok || len(p) > maxData {
		return 0, fmt.Errorf("%d bytes to %v are no UDP datagram", len(p), addr)
	}
	if err := r.send(to.AddrPort(), p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (r *remote) Close() error {
	return errors.Join(r.Conn.(*net.TCPConn).CloseWrite(), r.SetReadDeadline(time.Now().Add(time.Minute)), r.drain(), r.Conn.Close())
}
