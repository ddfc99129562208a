//go:build linux

package netfilter

import (
	"errors"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// hookLinks finds the BPF programs on netfilter hooks, which takes CAP_SYS_ADMIN. A link
// does not tell its namespace, so those of the whole machine count.
type hookLinks struct {
	newest link.ID // IDs only grow, so no link is examined twice
	hooks  map[link.ID]uint32

	newestProgram ebpf.ProgramID
	programs      []ebpf.ProgramID // those for netfilter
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
	// A link lives on while it is examined, even if its owner has ended and is restarting.
	if !h.anyProgram() {
		return h.hooks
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

// anyProgram reports whether a program for netfilter is loaded.
func (h *hookLinks) anyProgram() bool {
	for id, err := ebpf.ProgramGetNextID(h.newestProgram); err == nil; id, err = ebpf.ProgramGetNextID(id) {
		h.newestProgram = id
		h.programs = append(h.programs, id)
	}
	h.programs = slices.DeleteFunc(h.programs, func(id ebpf.ProgramID) bool {
		p, err := ebpf.NewProgramFromID(id)
		if err != nil {
			return errors.Is(err, os.ErrNotExist)
		}
		defer p.Close()
		return p.Type() != ebpf.Netfilter
	})
	return len(h.programs) > 0
}
