//go:build linux

package netfilter

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
)

// everyLink is the index in the event of a filter block that links share.
const everyLink = -1

// plainQdiscs only queue. The fast path has a queue of its own.
var plainQdiscs = []string{
	"noqueue", "mq", "pfifo_fast", "pfifo", "bfifo", "pfifo_head_drop",
	"fq", "fq_codel", "codel", "sfq", "pie", "fq_pie", "ingress", "clsact",
}

// linkShaping is what tc does on one interface.
type linkShaping struct {
	index   int
	reading sync.Mutex // held during a reading, and taken before Watcher.mu

	// Watcher.mu guards the rest.
	classic, tcx  string // what was found, as a phrase
	failure       error  // of the last reading
	events        uint64
	read, current bool // current: no event has come since the reading
}

// Shaping says why an endpoint that obeys must take the kernel path on link, or
// returns "". It waits for the kernel the first time, and after a change.
func (w *Watcher) Shaping(link *host.Link) string {
	w.Sync()
	why := w.shaping(link)
	if why == "" && link.Kind == "vlan" && link.Parent != 0 {
		if parent, err := w.host.Link(link.Parent); err == nil {
			return w.Shaping(parent)
		}
	}
	if link.Kind == "bond" {
		for _, member := range w.host.Members(link) {
			why = cmp.Or(why, w.Shaping(member))
		}
	}
	return why
}

// ShapingFailure returns the error that kept Shaping from reading link, or nil. It
// never waits.
func (w *Watcher) ShapingFailure(link *host.Link) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s := w.links[link.Life]; s != nil {
		return s.failure
	}
	return nil
}

func (w *Watcher) shaping(link *host.Link) string {
	w.mu.Lock()
	s := w.links[link.Life]
	if s == nil {
		s = &linkShaping{index: link.Index}
		w.links[link.Life] = s
	}
	current := s.current
	w.mu.Unlock()
	if !current {
		w.readLink(s, false)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if found := cmp.Or(s.classic, s.tcx); found != "" {
		return fmt.Sprintf("%s has %s", link.Name, found)
	}
	return ""
}

// tcChanged needs w.mu.
func (w *Watcher) tcChanged(index int) {
	for _, s := range w.links {
		if index == everyLink || index == s.index {
			s.events++
			s.current = false
			wake(w.wakeTC)
		}
	}
}

// readLinks reads again every link that was asked about.
func (w *Watcher) readLinks() {
	w.mu.Lock()
	maps.DeleteFunc(w.links, func(life *host.Life, _ *linkShaping) bool { return life.Ended.Load() })
	links := slices.Collect(maps.Values(w.links))
	w.mu.Unlock()
	for _, s := range links {
		w.readLink(s, true)
	}
}

// readLink reads the qdiscs and filters if they are outdated. It reads the tcx
// programs, of which no event tells, with them or when polling.
func (w *Watcher) readLink(s *linkShaping, poll bool) {
	s.reading.Lock()
	defer s.reading.Unlock()
	w.mu.Lock()
	classic, tcx := s.classic, s.tcx
	events := s.events
	outdated := !s.current || w.tcEvents == nil
	w.mu.Unlock()
	if !outdated && !poll {
		return
	}
	err := w.host.Do(func() (err error) {
		if found, err := attached(s.index, 0, ebpf.AttachTCXIngress, ebpf.AttachTCXEgress); found {
			tcx = "a tc program (see `bpftool net`)"
		} else if err == nil {
			tcx = ""
		}
		if outdated {
			classic, err = qdiscsAndFilters(s.index)
		}
		return err
	})
	if !outdated {
		err = nil
	}
	if err != nil {
		classic = fmt.Sprintf("tc settings that cannot be read (%v)", err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.read && (classic != s.classic || tcx != s.tcx) {
		w.notify()
	}
	s.classic, s.tcx = classic, tcx
	s.read, s.failure = true, err
	s.current = err == nil && s.events == events
}

// qdiscsAndFilters names what shapes or filters on an interface, or returns "".
func qdiscsAndFilters(index int) (string, error) {
	qdiscs, err := dump(unix.RTM_GETQDISC, &nl.TcMsg{Ifindex: int32(index)})
	if errors.Is(err, unix.EOPNOTSUPP) { // built without tc
		return "", nil
	} else if err != nil {
		return "", err
	}
	for _, m := range qdiscs {
		q := nl.DeserializeTcMsg(m)
		if int(q.Ifindex) != index {
			continue
		}
		attrs, err := nl.ParseRouteAttrAsMap(m[nl.SizeofTcMsg:])
		if err != nil {
			return "", err
		}
		kind := unix.ByteSliceToString(attrs[nl.TCA_KIND].Value)
		byDefault := q.Handle == 0
		if !byDefault && !slices.Contains(plainQdiscs, kind) || kind == "fq" && limitsRate(attrs[nl.TCA_OPTIONS].Value) {
			return "the qdisc " + kind + " (see `tc qdisc`)", nil
		}
		if byDefault && q.Parent != netlink.HANDLE_ROOT { // no filter can name it
			continue
		}
		parents := []uint32{q.Handle} // 0 stands for the root
		if kind == "clsact" {
			parents = []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS}
		}
		for _, parent := range parents {
			filters, err := dump(unix.RTM_GETTFILTER, &nl.TcMsg{Ifindex: q.Ifindex, Parent: parent})
			if len(filters) > 0 {
				return "tc filters (see `tc filter`)", nil
			} else if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
				return "", err
			}
		}
	}
	return "", nil
}

// limitsRate reports whether fq's options have a maxrate.
func limitsRate(options []byte) bool {
	attrs, _ := nl.ParseRouteAttrAsMap(options)
	rate := attrs[nl.TCA_FQ_FLOW_MAX_RATE].Value
	return len(rate) == 4 && binary.NativeEndian.Uint32(rate) != math.MaxUint32
}

// dump lists one of rtnetlink's tables, in the calling thread's namespace.
func dump(kind int, header nl.NetlinkRequestData) ([][]byte, error) {
	return host.Whole(func() ([][]byte, error) {
		req := nl.NewNetlinkRequest(kind, unix.NLM_F_DUMP)
		req.AddData(header)
		return req.Execute(unix.NETLINK_ROUTE, 0)
	})
}
