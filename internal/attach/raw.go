//go:build linux

package attach

import (
	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/layer"
)

var _ layer.Descriptor = (*Conn)(nil)

func (c *Conn) Asked() cmsg.Kinds { return c.socket.Settings().Asked }

func (c *Conn) Ordinary(to layer.Dest, ctl cmsg.Control) bool {
	// ECN bits alone are added to Options.TOS. They replace a TOS that is a socket option.
	if ctl.HasClass && c.opts.TOS == 0 && c.socket.Settings().TOS != 0 {
		return false
	}
	return ctl.Index == 0 || ctl.Index == c.Interface(to.Peer, to.Local)
}

// Expose ends the merging now, as the first RawRead would have to take from the socket
// what is merged already.
func (c *Conn) Expose() {
	if c.socket.NeverMerge() && !c.socket.Shared() {
		_ = c.stopMerging() // which fails only once closed
	}
}

func (c *Conn) RawRead(fn func(fd uintptr) bool) error {
	if err := c.makeRaw(); err != nil {
		return err
	}
	return c.ReadRaw(c.try(fn))
}

func (c *Conn) RawWrite(fn func(fd uintptr) bool) error {
	if err := c.makeRaw(); err != nil {
		return err
	}
	return c.WriteRaw(c.try(fn))
}

func (c *Conn) try(fn func(fd uintptr) bool) func() (bool, error) {
	return func() (done bool, err error) {
		err = c.socket.Control(func(fd int) error {
			done = fn(uintptr(fd))
			return nil
		})
		return done, err
	}
}

// makeRaw leaves all traffic to the socket, for good.
func (c *Conn) makeRaw() error {
	if c.socket.Raw() {
		return nil
	}
	err := c.socket.MakeRaw()
	c.followOptions()
	return err
}
