package ipsec

import (
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// OnSockets reports whether a socket of the calling thread's namespace has a policy of
// its own that blocks or transforms. The kernel does not say which socket. A process
// that may not ask could not have set one either.
func OnSockets() bool {
	const firstOfSockets = 3 // the directions of their policies follow the host's
	req := nl.NewNetlinkRequest(nl.XFRM_MSG_GETPOLICY, unix.NLM_F_DUMP)
	req.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	msgs, _ := req.Execute(unix.NETLINK_XFRM, nl.XFRM_MSG_NEWPOLICY)
	for _, m := range msgs {
		policy := nl.DeserializeXfrmUserpolicyInfo(m)
		if policy.Dir < firstOfSockets {
			continue
		}
		attrs, _ := nl.ParseRouteAttrAsMap(m[nl.SizeofXfrmUserpolicyInfo:])
		if _, transforms := attrs[nl.XFRMA_TMPL]; transforms || netlink.PolicyAction(policy.Action) != netlink.XFRM_POLICY_ALLOW {
			return true
		}
	}
	return false
}
