//go:build linux

package attach_test

import (
	"errors"
	"reflect"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/xdpfab/xdpfab/batch"
	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/attach"
	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// unprivileged is a TX socket that meets a dead link in a process that may not
// open another.
type unprivileged struct {
	batch.Device
	mended *atomic.Bool
}

func (d unprivileged) Kick() error {
	if d.mended.Load() {
		return d.Device.Kick()
	}
	return syscall.ENETDOWN
}

func (d unprivileged) Reset() error {
	if d.mended.Load() {
		return d.Device.Reset()
	}
	return syscall.EPERM
}

func TestSendsGoOnWithoutATXSocket(t *testing.T) {
	p := nettest.Pair(t, testenv.Options{})
	to := nettest.IPv4.Addr(p.B, 9)
	sink := nettest.ListenUDP(t, p.B.Host, to)
	e := dgramtest.Dial(t, p.A.Host, dgram.Config{Path: dgram.PathXDP}, to)
	var mended atomic.Bool
	attach.Intercept(reflect.ValueOf(e), func(l *fastpath.Lease) batch.Device { return unprivileged{l.TX.Device, &mended} })

	_, err := e.Send([]byte("failed"), 0)
	nettest.Check(t, err)
	if c := dgramtest.Completions(t, e, 1)[0]; !errors.Is(c.Err, syscall.ENETDOWN) {
		t.Fatalf("completion %+v, want ENETDOWN", c)
	}
	for _, way := range []string{"kernel", "ring"} {
		_, err = e.Send([]byte(way), 0)
		nettest.Check(t, err)
		if got, _ := nettest.Read(t, sink); string(got) != way || e.Stats().KernelSent != 1 {
			t.Fatalf("by the %s the peer got %q; stats %+v", way, got, e.Stats())
		}
		mended.Store(true)
	}
}
