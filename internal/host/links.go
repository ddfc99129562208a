package host

import (
	"context"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// carrierPatience is the longest that Link waits to hear that a carrier is back.
const carrierPatience = 20 * time.Millisecond

// linkTable holds every interface of the namespace.
type linkTable struct {
	byIndex map[int]*Link
	used    map[int]bool // those that the reader keeps fresh
	// heard has the links with an event since the reader's question, whose answer
	// may be older. It is nil while there is no question.
	heard map[int]bool
}

func newLinkTable() linkTable { return linkTable{byIndex: map[int]*Link{}, used: map[int]bool{}} }

// Link returns the interface with an index, or ENODEV.
//
// The event of a carrier can be a second late, so the kernel is asked about a link
// that lacks one. If it does not answer at once, the cached state is returned.
func (h *Host) Link(index int) (*Link, error) {
	l := h.cachedLink(index)
	if l == nil {
		h.Sync() // a route can name it before its event is read
		l = h.cachedLink(index)
	}
	if l != nil && l.Up && !l.Carrier && !h.reader.late.Load() {
		h.mu.Lock()
		done := h.ask(func(w *work) { w.oneLink[index] = true })
		h.mu.Unlock()
		select {
		case <-done:
		case <-time.After(carrierPatience):
			h.giveUpOn(done)
		}
		l = h.cachedLink(index)
	}
	if l == nil {
		return nil, unix.ENODEV
	}
	return l, nil
}

// ReadLink is Link that waits for the kernel's answer, until ctx ends.
func (h *Host) ReadLink(ctx context.Context, index int) (*Link, error) {
	if err := h.await(ctx, func(w *work) { w.oneLink[index] = true }); err != nil {
		return nil, err
	}
	if l := h.cachedLink(index); l != nil {
		return l, nil
	}
	return nil, unix.ENODEV
}

// giveUpOn spares other callers the wait, until the reader has finished a round.
func (h *Host) giveUpOn(done <-chan struct{}) {
	h.reader.late.Store(true)
	select {
	case <-done:
		h.reader.late.Store(false)
	default:
	}
}

// Current returns l as the last event left it, or l itself once its life has ended.
func (h *Host) Current(l *Link) *Link {
	if now := h.cachedLink(l.Index); now != nil && now.Life == l.Life {
		return now
	}
	return l
}

// LinkName returns the name of the interface with an index, or "".
func (h *Host) LinkName(index int) string {
	if l := h.cachedLink(index); l != nil {
		return l.Name
	}
	if l, err := h.Link(index); err == nil {
		return l.Name
	}
	return ""
}

// Lower returns the name of an interface whose master has this index, or "". It goes by
// the events so far, and never waits.
func (h *Host) Lower(index int) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.links.byIndex {
		if l.Master == index {
			return l.Name
		}
	}
	return ""
}

func (h *Host) cachedLink(index int) *Link {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.links.byIndex[index]
	if l != nil {
		h.links.used[index] = true
	}
	return l
}

// LinkByName finds an interface by name, altname or, as a zone may have it, index.
func (h *Host) LinkByName(name string) (*Link, error) {
	h.Sync()
	index, _ := strconv.Atoi(name)
	h.mu.Lock()
	for _, l := range h.links.byIndex {
		if l.isNamed(name) {
			index = l.Index
			break
		}
	}
	h.mu.Unlock()
	if l := h.cachedLink(index); l != nil {
		return l, nil
	}
	return nil, fmt.Errorf("interface %q: %w: name one that `ip link` lists", name, unix.ENODEV)
}

// FindLink is LinkByName that waits for the kernel before it gives up.
func (h *Host) FindLink(ctx context.Context, name string) (*Link, error) {
	if l, err := h.LinkByName(name); err == nil {
		return l, nil
	}
	if err := h.Refresh(ctx); err != nil {
		return nil, err
	}
	return h.LinkByName(name)
}

// End ends the Life of an interface that the caller knows to be gone. That is for
// when the event of its deletion was lost, and its index may be in use again.
func (h *Host) End(l *Link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !l.Life.Ended.Load() {
		h.ask(func(w *work) { w.gone[l.Index] = l.Life })
	}
}

func (h *Host) replaceLink(index int, life *Life) {
	h.loadLink(index) // waits for a deletion that is under way
	h.mu.Lock()
	defer h.mu.Unlock()
	if l := h.links.byIndex[index]; l != nil && l.Life == life {
		successor := *l
		h.links.set(index, nil)
		h.links.set(index, &successor)
		h.announce()
	}
}

// loadLink asks again if an event came between the question and the answer.
func (h *Host) loadLink(index int) {
	for range 3 {
		h.beginLinkQuestion()
		l, err := h.queryLink(index)
		h.Sync()
		h.mu.Lock()
		overtaken := h.links.heard[index]
		if !overtaken && (err == nil || err == unix.ENODEV) && h.links.set(index, l) { //nolint:errorlint // a bare errno
			h.announce()
		}
		h.links.heard = nil
		h.mu.Unlock()
		if !overtaken {
			return
		}
	}
}

func (h *Host) loadLinks() error {
	const skipStats = 1 << 3 // RTEXT_FILTER_SKIP_STATS
	mask := nl.NewRtAttr(unix.IFLA_EXT_MASK, nl.Uint32Attr(skipStats))
	h.beginLinkQuestion()
	messages, err := h.dump(unix.RTM_GETLINK, append(make([]byte, unix.SizeofIfInfomsg), mask.Serialize()...))
	listed := map[int]*Link{}
	for _, m := range messages {
		l := parseLink(m)
		listed[l.Index] = l
	}
	h.mu.Lock()
	t, changed := &h.links, false
	var missing []int
	for index := range t.byIndex {
		if listed[index] == nil {
			missing = append(missing, index)
		}
	}
	for index, l := range listed {
		changed = !t.heard[index] && t.set(index, l) || changed
	}
	t.heard = nil
	if changed {
		h.announce()
	}
	h.mu.Unlock()
	for _, index := range missing {
		h.loadLink(index) // a listing that a change cut into can skip one
	}
	return err
}

func (h *Host) beginLinkQuestion() {
	h.Sync()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.links.heard = map[int]bool{}
}

func (h *Host) queryLink(index int) (*Link, error) {
	q := h.reader.queries
	q.Lock()
	defer q.Unlock()
	native.PutUint32(q.begin(unix.RTM_GETLINK, 0, unix.SizeofIfInfomsg)[4:], uint32(index))
	body, err := q.ask()
	if err != nil {
		return nil, err
	}
	return parseLink(body), nil
}

func (t *linkTable) event(m syscall.NetlinkMessage) {
	// A bridge reports on its ports under a family of its own, and a wireless
	// event carries no MTU.
	if len(m.Data) < unix.SizeofIfInfomsg || m.Data[0] != unix.AF_UNSPEC ||
		attribute(m.Data[unix.SizeofIfInfomsg:], unix.IFLA_MTU) == nil {
		return
	}
	l := parseLink(m.Data)
	if t.heard != nil {
		t.heard[l.Index] = true
	}
	if m.Header.Type == unix.RTM_DELLINK {
		t.set(l.Index, nil)
	} else if !t.set(l.Index, l) && !l.Carrier {
		l.Life.Outages.Add(1) // the carrier may have come and gone unseen
	}
}

// set stores l, or with nil ends the link's life. It reports whether anything changed.
func (t *linkTable) set(index int, l *Link) bool {
	old := t.byIndex[index]
	switch {
	case l == nil && old == nil:
		return false
	case l == nil:
		old.Life.Outages.Add(1)
		old.Life.Ended.Store(true)
		delete(t.byIndex, index)
		delete(t.used, index)
		return true
	case old == nil:
		l.Life = new(Life)
	default:
		l.Life = old.Life
		if *l == *old {
			return false
		}
	}
	t.byIndex[index] = l
	if !l.Carrier {
		l.Life.Outages.Add(1)
	}
	return true
}
