//go:build linux

package netfilter

import (
	"errors"
	"os"

	"github.com/cilium/ebpf/link"
)

// hookLinks finds the BPF programs on netfilter hooks, which takes CAP_SYS_ADMIN. A link
// does not tell its namespace, so those of the whole machine count.
type hookLinks struct {
	newest link.ID // IDs only grow, so no link is examined twice
	hooks  map[link.ID]uint32
}

// read returns the hook of each link.
func (h *hookLinks) read() map[link.ID]uint32 {
	if h.hooks == nil {
		h.hooks = map[link.ID]uint32{}
	}
	for id := range h.hooks {
		if l, err := link.NewFromID(id); err == nil {
			_ = l.Close()
		} else if errors.Is(err, os.ErrNotExist) {
			delete(h.hooks, id)
		}
	}
	links := link.Iterator{ID: h.newest}
	defer links.Close()
	for links.Next() {
		h.newest = links.ID
		if info, err := links.Link.Info(); err == nil && info.Netfilter() != nil {
			h.hooks[links.ID] = uint32(info.Netfilter().Hook)
		}
	}
	return h.hooks
}
