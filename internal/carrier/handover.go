//go:build linux

package carrier

import (
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// stopMerging prepares the socket for sharing. What it has to read for that is
// kept for the endpoint's own receives.
func (c *Conn) stopMerging() error {
	defer c.companion.pause()()
	return c.socket.Control(func(int) error {
		var aside *source
		c.socket.StopMerging(func() {
			if aside == nil {
				aside = &source{in: &c.receiver, kernel: true, feed: c.newSocketFeed()}
			}
			c.replace(nil, c.copyUnread(aside))
		})
		return nil
	})
}

func (c *Conn) File() (file *os.File, err error) {
	if err := c.stopMerging(); err != nil {
		return nil, err
	}
	err = c.socket.Control(func(fd int) error {
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return adviseOnDescriptors(os.NewSyscallError("fcntl", err))
		}
		c.socket.Offer()
		local, _ := c.Addrs()
		file = os.NewFile(uintptr(duplicate), "udp:"+local.String())
		return nil
	})
	return file, err
}

func (c *Conn) CloseRead() error {
	if c.closing.Load() {
		return net.ErrClosed
	}
	// What is merged has to be read now: File may yet be called, but may not read.
	if !c.socket.Shared() {
		if err := c.stopMerging(); err != nil {
			return err
		}
	}
	if !c.socketShared.Swap(true) {
		c.stopICMP()
		c.socket.LeaveToSuccessor()
		c.selector.stopReceiving()
		c.receiver.end(io.EOF)
	}
	return nil
}
