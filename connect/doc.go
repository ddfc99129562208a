// Package connect keeps, for each peer of one UDP socket, the route, the next
// hop, the MTU and a preformatted header, and follows the host as they change.
// Most programs want package dgram.
package connect
