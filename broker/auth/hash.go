package auth

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/crypto/argon2"
)

// The costs of new hashes are OWASP's least. Of its equal choices for Argon2id
// this is the one with the least memory.
const (
	argonKiB     = 7168
	argonPasses  = 5
	pbkdf2Rounds = 220_000

	// A hash that would cost more than this is refused, as each login would pay.
	maxArgonMiB     = 64
	maxArgonPasses  = 32
	maxPBKDF2Rounds = 5_000_000
)

// hash is a stored password, in one of Mosquitto's formats.
type hash struct {
	salt, sum []byte
	// rounds is 0 for one SHA-512 of the password and the salt.
	rounds uint32
	// kib and lanes are set for Argon2id.
	kib   uint32
	lanes uint8
}

// Hash returns a new hash of a password: Argon2id, or if portable is set, the
// PBKDF2 that every Mosquitto from 2.0 reads.
func Hash(password string, portable bool) string {
	h := hash{salt: make([]byte, 16), sum: make([]byte, 32), rounds: argonPasses, kib: argonKiB, lanes: 1}
	if portable {
		h = hash{salt: make([]byte, 12), sum: make([]byte, sha512.Size), rounds: pbkdf2Rounds}
	}
	_, _ = rand.Read(h.salt) // it never fails
	if portable {
		encode := base64.StdEncoding.EncodeToString
		return fmt.Sprintf("$7$%d$%s$%s", h.rounds, encode(h.salt), encode(h.derive(password)))
	}
	encode := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf("$argon2id$v=%d$m=%d,t=%d,p=%d$%s$%s", argon2.Version, h.kib, h.rounds, h.lanes, encode(h.salt), encode(h.derive(password)))
}

// LooksHashed reports whether a password file's text is meant as a hash, sound or not.
func LooksHashed(text string) bool {
	return strings.HasPrefix(text, "$6$") || strings.HasPrefix(text, "$7$") || strings.HasPrefix(text, "$argon2")
}

// parseHash reads a hash. Its errors do not repeat the text, which may be a password.
func parseHash(text string) (h hash, err error) {
	parts := strings.Split(text, "$")
	switch n := len(parts); {
	case parts[0] != "" || n < 2:
		return h, errors.New("the password is not hashed: set it with weir passwd, or hash them all with weir passwd --upgrade")
	case parts[1] == "6" && n == 4:
	case parts[1] == "7" && n == 5:
		rounds, err := strconv.ParseUint(parts[2], 10, 32)
		if h.rounds = uint32(rounds); err != nil || rounds == 0 || rounds > maxPBKDF2Rounds {
			return h, fmt.Errorf("the hash's iteration count is not from 1 to %d", maxPBKDF2Rounds)
		}
	case parts[1] == "argon2id" && n == 6:
		_, err := fmt.Sscanf(parts[2]+" "+parts[3], "v=19 m=%d,t=%d,p=%d", &h.kib, &h.rounds, &h.lanes)
		if err != nil || h.kib == 0 || h.rounds == 0 || h.lanes == 0 || h.kib > maxArgonMiB<<10 || h.rounds > maxArgonPasses {
			return h, fmt.Errorf("the hash is not Argon2id version 19 with at most %d MiB and %d passes", maxArgonMiB, maxArgonPasses)
		}
	default:
		return h, errors.New("the hash is not a whole $6$, $7$ or $argon2id$ one")
	}
	decode := func(text string) []byte {
		data, bad := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
		err = errors.Join(err, bad)
		return data
	}
	h.salt, h.sum = decode(parts[len(parts)-2]), decode(parts[len(parts)-1])
	if err != nil || len(h.salt) == 0 || len(h.sum) < 16 || h.kib == 0 && len(h.sum) != sha512.Size {
		return h, errors.New("the hash is cut short, or is not base64")
	}
	return h, nil
}

func (h *hash) derive(password string) []byte {
	switch {
	case h.kib > 0:
		return argon2.IDKey([]byte(password), h.salt, h.rounds, h.kib, h.lanes, uint32(len(h.sum)))
	case h.rounds > 0:
		key, _ := pbkdf2.Key(sha512.New, password, h.salt, int(h.rounds), len(h.sum)) // a failure matches nothing
		return key
	}
	sum := sha512.Sum512(append([]byte(password), h.salt...))
	return sum[:]
}

func (h *hash) matches(password string) bool {
	return subtle.ConstantTimeCompare(h.derive(password), h.sum) == 1
}
