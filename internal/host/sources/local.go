package sources

import (
	"errors"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// divertsLocal reports whether a routing rule comes before the table "local", and
// so may keep a datagram for one of the host's addresses from its socket.
func divertsLocal(family int) (bool, error) {
	req := nl.NewNetlinkRequest(unix.RTM_GETRULE, unix.NLM_F_DUMP)
	req.AddData(&nl.RtMsg{RtMsg: unix.RtMsg{Family: uint8(family)}})
	msgs, err := req.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWRULE)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) { // built without policy routing
		return false, nil
	}
	for _, m := range msgs {
		rule := nl.DeserializeRtMsg(m)
		attrs, err := nl.ParseRouteAttrAsMap(m[rule.Len():])
		if err != nil {
			return false, err
		}
		_, vrf := attrs[unix.FRA_L3MDEV]
		mark, marked := attrs[unix.FRA_FWMARK]
		marked = marked && nl.NativeEndian().Uint32(mark.Value) != 0
		switch {
		case rule.Type == unix.FR_ACT_TO_TBL && rule.Table == unix.RT_TABLE_LOCAL:
			return false, nil
		case rule.Flags&unix.FIB_RULE_INVERT == 0 && (vrf || marked || unix.ByteSliceToString(attrs[unix.FRA_IIFNAME].Value) == "lo"):
			// It is for a VRF's ports, for what a ruleset has marked, or for what the host sends.
		default:
			return true, nil
		}
	}
	return false, err
}
