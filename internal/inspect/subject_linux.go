package inspect

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/attach"
	"github.com/xdpfab/xdpfab/internal/cq"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// subject makes the reports of one endpoint.
type subject struct {
	base *attach.Conn

	mu       sync.Mutex // taken under the layer's send lock, so never held in a call to it
	top      layer.Layer
	failures []failure // one for each errno, which bounds them
}

type failure struct {
	name   string
	count  uint64
	latest error
}

func (s *subject) noteFailure(err error) {
	name := "other"
	errno, hasErrno := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, cq.ErrUnconfirmed):
		name = "unconfirmed"
	case hasErrno:
		name = cmp.Or(unix.ErrnoName(errno), name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.failures, func(f failure) bool { return f.name == name })
	if i < 0 {
		i, s.failures = len(s.failures), append(s.failures, failure{name: name})
	}
	s.failures[i].count++
	s.failures[i].latest = err
}

func (s *subject) report() Report {
	s.mu.Lock()
	top, failures := s.top, slices.Clone(s.failures)
	s.mu.Unlock()

	var stats layer.Stats
	var byLayer uint64
	if top == nil {
		stats = s.base.Stats()
	} else {
		stats = top.Stats()
		byLayer = stats.Dropped - min(stats.Dropped, s.base.Stats().Dropped)
	}
	info, drops := s.base.Info(), s.base.Drops()
	r := Report{
		Path: "kernel", Reason: info.Reason, Interfaces: []string{}, Failures: []Cause{},
		Received: stats.Received, KernelReceived: stats.KernelReceived, Dropped: stats.Dropped, Lost: stats.Lost,
		Transmitted: stats.Transmitted, KernelSent: stats.KernelSent,
		Failed: stats.Failed, Unconfirmed: stats.Unconfirmed, ICMPErrors: stats.ICMPErrors,
	}
	if r.Local, r.Peer = s.base.Addrs(); info.XDP {
		r.Path = "xdp"
	}
	for _, i := range append([]layer.Info{info}, s.base.Attachments()...) {
		if i.Interface != "" && !slices.Contains(r.Interfaces, i.Interface) {
			r.Interfaces = append(r.Interfaces, i.Interface)
		}
	}
	r.Drops = slices.DeleteFunc([]Cause{
		{"ring", drops.Ring, "no room in an RX ring: read faster, or raise Config.RxRing"},
		{"socket", drops.Socket, "the kernel socket was full, or refused them"},
		{"invalid", stats.Invalid, "a length or a checksum was wrong"},
		{"unread", drops.Unread, "taken in, but the application never got to them"},
		{"framing", byLayer, "the framed protocol had no room for them"},
	}, func(c Cause) bool { return c.Count == 0 })
	for _, f := range failures {
		r.Failures = append(r.Failures, Cause{f.name, f.count, f.latest.Error()})
	}
	return r
}
