package plain

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/batch"
)

const (
	// writePatience makes a write that finds no room return, as package net has no call
	// that never waits.
	writePatience = time.Millisecond
	// retries outlasts a burst of ICMP errors, each of which fails one write.
	retries = 32
)

// writer is a batch.Socket.
type writer struct {
	batch.NoGSO
	s *socket
	c *Conn
}

func (w *writer) Send(ds []batch.Datagram, now bool) (sent, failed int, err error) {
	for ; sent < len(ds); sent++ {
		switch err := w.write(&ds[sent], now); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return sent, 0, nil
		case err != nil:
			return sent, 1, err
		}
	}
	return sent, 0, nil
}

func (w *writer) write(d *batch.Datagram, now bool) error {
	local, peer := w.s.Addrs()
	if w.s.opts.DontFragment && len(d.Data) > w.c.PayloadLimit(d.Peer) {
		return os.NewSyscallError("write", syscall.EMSGSIZE) // which not every system sees to
	}
	if peer.IsValid() {
		return w.writeConnected(d.Data, now)
	}
	addr, _, err := w.s.scoped(d.Peer.Addr())
	if err != nil {
		return err
	}
	to := netip.AddrPortFrom(addr, d.Peer.Port())
	if d.Source.IsValid() && d.Source != local.Addr() {
		err := w.briefly(func() error {
			_, _, err := w.s.conn.WriteMsgUDPAddrPort(d.Data, sourceOption(d.Source), to)
			return err
		})
		// A reply to a broadcast leaves the source to the route. With no list of subnets,
		// a broadcast address shows by its last bits, and by being refused.
		if err == nil || errors.Is(err, os.ErrDeadlineExceeded) || !d.Source.Is4() || d.Source.As4()[3]&3 != 3 {
			return err
		}
	}
	return w.briefly(func() error {
		_, err := w.s.conn.WriteToUDPAddrPort(d.Data, to)
		return err
	})
}

// briefly runs a write within writePatience. It runs it once more after a timeout, as a
// thread that loses its core can miss a deadline without having tried.
func (w *writer) briefly(write func() error) (err error) {
	for range 2 {
		_ = w.s.conn.SetWriteDeadline(time.Now().Add(writePatience)) // which fails only once closed
		if err = write(); !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return bare(err)
}

// writeConnected tells an ICMP error about an earlier datagram from a failure of this
// one, which may have the same errno, by whether it comes again.
func (w *writer) writeConnected(p []byte, now bool) error {
	var suspect syscall.Errno
	for try := 0; ; try++ {
		err := w.briefly(func() error {
			_, err := w.s.conn.Write(p)
			return err
		})
		errno, _ := errors.AsType[syscall.Errno](err)
		if suspect != 0 && errno == suspect {
			return err
		}
		if suspect != 0 {
			w.c.icmpError(suspect)
		}
		if !isICMP(errno) || try == retries {
			return err
		}
		suspect = errno
		if errno == syscall.ECONNREFUSED { // which has no other cause
			suspect = 0
			w.c.icmpError(errno)
			if err := w.interruption(now); err != nil {
				return err
			}
		}
	}
}

func (w *writer) interruption(now bool) error {
	if now {
		return w.c.TakeICMP()
	}
	return nil
}
