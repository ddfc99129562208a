package rig

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
)

// Each remote socket is one TCP connection, which carries frames: an address,
// a port, a length and that much data. The first frame asks for an address to
// bind, and its answer has the bound address or an error's text. All later
// frames are datagrams.
const (
	headerLen = 16 + 2 + 2
	maxData   = 1<<16 - 1
)

type stream struct {
	net.Conn
	in *bufio.Reader
}

func newStream(c net.Conn) stream {
	return stream{c, bufio.NewReaderSize(c, headerLen+maxData)}
}

func (s stream) send(addr netip.AddrPort, data []byte) error {
	ip := addr.Addr().As16()
	frame := append(make([]byte, 0, headerLen+len(data)), ip[:]...)
	frame = binary.BigEndian.AppendUint16(frame, addr.Port())
	frame = binary.BigEndian.AppendUint16(frame, uint16(len(data)))
	_, err := s.Write(append(frame, data...))
	return err
}

// next returns a frame whose data lives until the next call. It consumes whole
// frames only, so that a deadline loses nothing.
func (s stream) next() (netip.AddrPort, []byte, error) {
	header, err := s.in.Peek(headerLen)
	if err != nil {
		return netip.AddrPort{}, nil, err
	}
	frame, err := s.in.Peek(headerLen + int(binary.BigEndian.Uint16(header[18:])))
	if err != nil {
		return netip.AddrPort{}, nil, err
	}
	addr := netip.AddrPortFrom(netip.AddrFrom16([16]byte(frame)).Unmap(), binary.BigEndian.Uint16(frame[16:]))
	_, err = s.in.Discard(len(frame))
	return addr, frame[headerLen:], err
}

// drain waits until the other end has closed.
func (s stream) drain() error {
	_, err := io.Copy(io.Discard, s.Conn)
	return err
}
