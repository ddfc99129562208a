package packet

// A sender invites the receiver to poll by one byte after a frame's IP packet. Every IP
// stack drops such a trailer, as it does Ethernet's padding, and no router passes it on.
const invitation = 0xfb

// InvitedFrames is for how many frames after an invitation the sender keeps pausing.
const InvitedFrames = 2048

// Invite adds the invitation to a frame of this length, and returns the new length.
func Invite(frame []byte, length int) int {
	frame[length] = invitation
	return length + 1
}

// Invites reports whether a frame has the invitation. Parse has made m of it.
func Invites(frame []byte, m *Message) bool {
	const longestHeader = ethLen + tagLen + ipv6Len + udpLen
	// Every header has an even length.
	rest := len(frame) - len(m.Data)
	return rest%2 == 1 && rest <= longestHeader+1 && frame[len(frame)-1] == invitation
}
