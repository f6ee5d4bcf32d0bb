package datagram

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"math"
	"slices"

	"github.com/pion/dtls/v3"
	"github.com/pion/dtls/v3/pkg/crypto/ccm"
	"github.com/pion/dtls/v3/pkg/crypto/prf"
	"github.com/pion/dtls/v3/pkg/protocol"
	"github.com/pion/dtls/v3/pkg/protocol/alert"
	"github.com/pion/dtls/v3/pkg/protocol/recordlayer"
)

const (
	changeCipherSpec = protocol.ContentTypeChangeCipherSpec
	alertRecord      = protocol.ContentTypeAlert
	handshakeRecord  = protocol.ContentTypeHandshake
	applicationData  = protocol.ContentTypeApplicationData
	withConnectionID = protocol.ContentTypeConnectionID

	headerSize          = recordlayer.FixedHeaderSize
	idOffset            = headerSize - 2 // before the length
	saltSize, nonceSize = 4, 8
	// idSize is the size of the connection IDs that a listener gives out.
	idSize = 6
)

type connectionID [idSize]byte

// record is one DTLS record, with its header: RFC 6347 §4.1, and RFC 9146 §4.
type record []byte

// nextRecord splits the first record off a datagram whose connection IDs have
// this size. It returns nil if there is none.
func nextRecord(datagram []byte, idSize int) (r record, rest []byte) {
	if r = datagram; len(r) < headerSize || r[1] != protocol.Version1_2.Major || r.epoch() > 1 {
		return nil, nil
	}
	header := headerSize
	if r.kind() == withConnectionID && r.epoch() == 1 {
		header += idSize
	} else if r.kind() < changeCipherSpec || r.kind() > applicationData {
		return nil, nil
	}
	if len(r) < header {
		return nil, nil
	}
	end := header + int(binary.BigEndian.Uint16(r[header-2:]))
	if end > len(r) {
		return nil, nil
	}
	return r[:end:end], datagram[end:]
}

func (r record) kind() protocol.ContentType { return protocol.ContentType(r[0]) }
func (r record) epoch() uint16              { return binary.BigEndian.Uint16(r[3:]) }
func (r record) sequence() uint64 {
	return binary.BigEndian.Uint64(r[3:]) & recordlayer.MaxSequenceNumber
}
func (r record) id() connectionID { return connectionID(r[idOffset:]) }

// renumber sets the sequence number of a record of epoch 0, where nothing vouches for it.
func (r record) renumber(sequence uint64) {
	binary.BigEndian.PutUint64(r[3:], sequence&recordlayer.MaxSequenceNumber)
}

// plainRecord returns a record of epoch 0.
func plainRecord(kind protocol.ContentType, sequence uint64, content []byte) record {
	r := make(record, headerSize, headerSize+len(content))
	r[0], r[1], r[2] = byte(kind), protocol.Version1_2.Major, protocol.Version1_2.Minor
	r.renumber(sequence)
	binary.BigEndian.PutUint16(r[idOffset:], uint16(len(content)))
	return append(r, content...)
}

func fatalAlert(sequence uint64, why alert.Description) record {
	return plainRecord(alertRecord, sequence, []byte{byte(alert.Fatal), byte(why)})
}

// suite is a cipher suite that is served. They are all AEAD, and all AES.
type suite struct {
	id               dtls.CipherSuiteID
	psk, gcm         bool
	keySize, tagSize int
}

func suites() []suite {
	return []suite{
		{dtls.TLS_PSK_WITH_AES_128_GCM_SHA256, true, true, 16, 16},
		{dtls.TLS_PSK_WITH_AES_128_CCM_8, true, false, 16, 8},
		{dtls.TLS_PSK_WITH_AES_128_CCM, true, false, 16, 16},
		{dtls.TLS_PSK_WITH_AES_256_CCM_8, true, false, 32, 8},
		{dtls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, false, true, 16, 16},
		{dtls.TLS_ECDHE_ECDSA_WITH_AES_128_CCM_8, false, false, 16, 8},
		{dtls.TLS_ECDHE_ECDSA_WITH_AES_128_CCM, false, false, 16, 16},
		{dtls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, false, true, 32, 16},
		{dtls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, false, true, 16, 16},
		{dtls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, false, true, 32, 16},
	}
}

// suiteIDs lists the suites for pre-shared keys, or those for certificates.
func suiteIDs(psk bool) (ids []dtls.CipherSuiteID) {
	for _, s := range suites() {
		if s.psk == psk {
			ids = append(ids, s.id)
		}
	}
	return ids
}

// protection is the server's keys for epoch 1. A cipher is made for each record,
// as keeping both would cost an association five times the memory.
type protection struct {
	suite
	theirs, ours key
}

// key is for one direction.
type key struct {
	secret [32]byte
	salt   [saltSize]byte
}

// newProtection derives the keys of one of the suites: RFC 5246 §6.3.
func newProtection(id dtls.CipherSuiteID, master, clientRandom, serverRandom []byte) (p protection, err error) {
	all, hash := suites(), sha256.New
	if p.suite = all[slices.IndexFunc(all, func(s suite) bool { return s.id == id })]; p.gcm && p.keySize == 32 {
		hash = sha512.New384
	}
	k, err := prf.GenerateEncryptionKeys(master, clientRandom, serverRandom, 0, p.keySize, saltSize, hash)
	if err == nil {
		copy(p.theirs.secret[:], k.ClientWriteKey)
		copy(p.ours.secret[:], k.ServerWriteKey)
		p.theirs.salt, p.ours.salt = [saltSize]byte(k.ClientWriteIV), [saltSize]byte(k.ServerWriteIV)
	}
	return p, err
}

// aead returns a cipher, and the nonce for a record's part of it: RFC 5288 §3, and RFC 6655 §3.
func (p *protection) aead(k *key, explicit []byte) (aead cipher.AEAD, nonce []byte) {
	block, _ := aes.NewCipher(k.secret[:p.keySize]) // none of these fails at the suites' sizes
	if p.gcm {
		aead, _ = cipher.NewGCM(block)
	} else {
		aead, _ = ccm.NewCCM(block, p.tagSize, saltSize+nonceSize)
	}
	return aead, slices.Concat(k.salt[:], explicit)
}

// additionalData returns what is authenticated of a header, given without its
// length: RFC 5246 §6.2.3.3, and RFC 9146 §5.3.
func additionalData(header []byte, size int) []byte {
	data := make([]byte, 0, len(header)+12)
	if kind := header[0]; kind == byte(withConnectionID) {
		data = append(append(binary.BigEndian.AppendUint64(data, math.MaxUint64), kind, byte(len(header)-idOffset)), header...)
	} else {
		data = append(append(data, header[3:idOffset]...), header[:3]...)
	}
	return binary.BigEndian.AppendUint16(data, uint16(size))
}

// open authenticates a record, and appends its content to dst.
func (p *protection) open(dst []byte, r record) (kind protocol.ContentType, content []byte, ok bool) {
	header := idOffset
	if kind = r.kind(); kind == withConnectionID {
		header += idSize
	}
	body := r[header+2:]
	if len(body) < nonceSize+p.tagSize {
		return 0, nil, false
	}
	aead, nonce := p.aead(&p.theirs, body[:nonceSize])
	content, err := aead.Open(dst, nonce, body[nonceSize:], additionalData(r[:header], len(body)-nonceSize-p.tagSize))
	if err != nil || kind != withConnectionID {
		return kind, content, err == nil
	}
	if content = bytes.TrimRight(content, "\x00"); len(content) == 0 {
		return 0, nil, false
	}
	return protocol.ContentType(content[len(content)-1]), content[:len(content)-1], true
}

// seal returns a record of epoch 1, for a peer that may have asked for a
// connection ID. Its nonce is its number: RFC 9325 §7.2.1.
func (p *protection) seal(kind protocol.ContentType, sequence uint64, peerID, content []byte) []byte {
	if len(peerID) > 0 {
		kind, content = withConnectionID, append(slices.Clip(content), byte(kind))
	}
	size := nonceSize + len(content) + p.tagSize
	r := append(make([]byte, 0, headerSize+len(peerID)+size), byte(kind), protocol.Version1_2.Major, protocol.Version1_2.Minor)
	r = append(binary.BigEndian.AppendUint64(r, 1<<48|sequence), peerID...)
	number, data := r[3:idOffset], additionalData(r, len(content))
	aead, nonce := p.aead(&p.ours, number)
	return aead.Seal(append(binary.BigEndian.AppendUint16(r, uint16(size)), number...), nonce, content, data)
}

// window refuses records that have been seen, or are too old to tell: RFC 6347 §4.1.2.6.
type window struct {
	next uint64 // above every number seen
	seen uint64 // bit n is for next-1-n
}

// admit notes an authentic record, and reports whether it is new, and whether the newest.
func (w *window) admit(sequence uint64) (fresh, newest bool) {
	if sequence >= w.next {
		w.seen, w.next = w.seen<<(sequence+1-w.next)|1, sequence+1
		return true, true
	}
	bit := uint64(1) << (w.next - 1 - sequence) // 0 beyond the window
	fresh = bit&^w.seen != 0
	w.seen |= bit
	return fresh, false
}
