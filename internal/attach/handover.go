//go:build linux

package attach

import (
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/fastpath"
)

// stopMerging makes the socket fit for a plain read. What it has to read for that is
// kept for the endpoint's own receives.
func (s *supervisor) stopMerging() (err error) {
	if s.socket.Raw() { // only the program can have turned it on
		return nil
	}
	s.core.PauseSocket(func() {
		err = s.socket.StopMerging(s.salvage)
	})
	return err
}

func (c *Conn) File() (file *os.File, err error) {
	err = c.socket.Control(func(fd int) error {
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return adviseOnDescriptors(os.NewSyscallError("fcntl", err))
		}
		local, _ := c.Addrs()
		file = os.NewFile(uintptr(duplicate), "udp:"+local.String())
		return nil
	})
	if err != nil {
		return nil, err
	}
	c.socket.Offer() // first, so that the merging cannot begin again
	if h, err := c.socket.HostSoon(); err == nil {
		_ = h.Do(func() error { // or the endpoint hears what a socket does
			c.socket.Overhear()
			return nil
		})
	}
	if err := c.stopMerging(); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

func (c *Conn) CloseRead() error {
	if c.Closing() {
		return net.ErrClosed
	}
	held, first := c.deafen()
	if !first {
		return nil
	}
	if len(held) > 0 {
		fastpath.AwaitFrames()
	}
	c.endReceiving(held)
	return nil
}

// LeavePort is CloseRead for a socket with SO_REUSEPORT, whose traffic the port's other
// sockets get from then on, so that none is lost. Nothing can be sent after it.
func (c *Conn) LeavePort() {
	held, _ := c.deafen()
	c.socket.Port.Leave(c.socket.Deafen)
	fastpath.AwaitFrames() // and datagrams for which the kernel has chosen the socket
	c.PauseSocket(c.salvage)
	c.endReceiving(held)
}

func (c *Conn) endReceiving(held []*attachment) {
	for _, a := range held {
		a.retireRings(true)
	}
	c.EndReceiving()
}

// deafen ends the steering and the reading of the socket for good.
func (s *supervisor) deafen() (held []*attachment, first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deaf {
		return nil, false
	}
	// What has arrived is this endpoint's, unless a successor has the socket. And what is
	// merged has to be read now: File may yet be called, but may not read.
	if !s.socket.Shared() {
		s.core.PauseSocket(s.salvage)
		_ = s.stopMerging() // which fails only once closed
	}
	if sh := s.shift.Load(); sh != nil && sh.sleeper != nil {
		sh.sleeper.Forget(sh.fd)
	}
	s.deaf = true
	s.socket.Stopped.Store(true)
	s.socket.LeaveToSuccessor()
	s.steerAll()
	s.changed.Notify()
	return s.heldLocked(), true
}

// salvage empties the socket, for the endpoint's own receives.
func (s *supervisor) salvage() {
	aside := s.socket.NewReader(s.socket.Where().Local.Addr())
	aside.Sieve.Store(s.socket.Sieve.Load())
	s.core.Salvage(aside)
}
