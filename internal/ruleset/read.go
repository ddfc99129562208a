//go:build linux

package ruleset

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// maxDump bounds the time and memory that following a change takes.
const maxDump = 32 << 20

// ErrTooLarge is Read's error for a ruleset past its limit.
var ErrTooLarge = fmt.Errorf("they take over %d MiB, which is about 70,000 rules or a million set elements", maxDump>>20)

// Message is one of nftables' netlink messages.
type Message struct {
	Kind uint8  // such as NFT_MSG_NEWRULE
	Body []byte // from its nfgenmsg on
}

// Read lists the ruleset of the calling thread's namespace. The messages may be of two
// generations if a change is announced meanwhile.
func Read() ([]Message, error) {
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER) // to no group
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	r := reader{sockets: map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: {Socket: socket}}}
	for _, kind := range []int{unix.NFT_MSG_GETTABLE, unix.NFT_MSG_GETCHAIN, unix.NFT_MSG_GETSET, unix.NFT_MSG_GETRULE} {
		err := r.list(kind, unix.NFPROTO_UNSPEC)
		if kind == unix.NFT_MSG_GETTABLE && errors.Is(err, unix.EINVAL) { // the kernel has no nftables
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	for _, m := range r.messages {
		if m.Kind != unix.NFT_MSG_NEWSET {
			continue
		}
		if err := r.listElements(m.Body[0], m.Body[nl.SizeofNfgenmsg:]); err != nil {
			return nil, err
		}
	}
	return r.messages, nil
}

type reader struct {
	sockets  map[int]*nl.SocketHandle
	messages []Message
	size     int
}

func (r *reader) listElements(family uint8, set attributes) error {
	if set.number(unix.NFTA_SET_FLAGS)&unix.NFT_SET_EVAL != 0 { // rules change it, so the walk has no use for them
		return nil
	}
	return r.list(unix.NFT_MSG_GETSETELEM, family,
		nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_TABLE, set.get(unix.NFTA_SET_TABLE)),
		nl.NewRtAttr(unix.NFTA_SET_ELEM_LIST_SET, set.get(unix.NFTA_SET_NAME)))
}

func (r *reader) list(kind int, family uint8, selectors ...*nl.RtAttr) error {
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_DUMP)
	req.Sockets = r.sockets
	req.AddData(&nl.Nfgenmsg{NfgenFamily: family})
	for _, s := range selectors {
		req.AddData(s)
	}
	var failure error
	err := req.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(body []byte) bool {
		r.size += len(body)
		switch {
		case r.size > maxDump:
			failure = ErrTooLarge
		case len(body) < nl.SizeofNfgenmsg:
			failure = errMalformed
		default:
			r.messages = append(r.messages, Message{uint8(kind - 1), body}) // each NEW comes before its GET
		}
		return failure == nil
	})
	return errors.Join(failure, err)
}
