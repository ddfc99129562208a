package framed

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// sharedBase is a Listener's socket as an accepted Conn may use it: to look at, but
// not to change for all the other peers.
type sharedBase struct {
	layer.Base
	c *Conn
}

// Guard returns what an accepted Conn may do with its Listener's base.
func (c *Conn) Guard() layer.Base { return sharedBase{c.listener.base, c} }

func errShared(remedy string) error {
	return advice.New("an accepted endpoint shares its socket with the listener's other peers: "+remedy, syscall.EINVAL)
}

func (sharedBase) SetMembership(_, _ netip.Addr, _ string, _ bool) error {
	return errShared("open a plain endpoint for the group")
}

func (sharedBase) Control(func(uintptr)) error { return errShared("set options with Listener.Control") }
func (sharedBase) CloseRead() error            { return errShared("use CloseWrite or Close") }

func (sharedBase) Attach(context.Context, string) error { return errShared("use Listener.Attach") }

func (sharedBase) File() (*os.File, error) {
	return nil, errShared("it cannot be handed on, so let the peers connect to the successor")
}

func (b sharedBase) Attachments() []layer.Info {
	if b.c.isReleased() {
		return nil
	}
	return b.Base.Attachments()
}

// AwaitChange ends with the Conn, which the socket may outlive.
func (b sharedBase) AwaitChange(ctx context.Context, differs func() bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	gone := b.c.gone.Next()
	if b.c.isReleased() {
		cancel(net.ErrClosed)
	}
	go func() {
		select {
		case <-gone:
			cancel(net.ErrClosed)
		case <-ctx.Done():
		}
	}()
	err := b.Base.AwaitChange(ctx, differs)
	if err != nil && errors.Is(context.Cause(ctx), net.ErrClosed) {
		return net.ErrClosed
	}
	return err
}

func (c *Conn) isReleased() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.released
}
