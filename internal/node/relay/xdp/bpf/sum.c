// This XDP program adds the packets of workers' gradients into a pool of cells, which the relay maps into its memory.
// docs/relays.md describes the packets. After a change, run make xdp to compile sum.o again.
//
// The program includes no header, so that its object file depends on nothing but the compiler.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// These declarations are parts of the kernel's interface, from linux/bpf.h.
enum { XDP_DROP = 1, XDP_PASS = 2, XDP_TX = 3 };
enum { MAP_ARRAY = 2, MAP_PERCPU_ARRAY = 6, MAP_MMAPABLE = 1 << 10 };
struct context {
  u32 data, data_end;
};
struct map {
  u32 type, key_size, value_size, max_entries, flags;
};
static void *(*const map_lookup)(struct map *map, const u32 *key) = (void *)1;
static long (*const adjust_tail)(struct context *context, int delta) = (void *)65;

#define SECTION(name) __attribute__((section(name), used))
// NETWORK converts between a little-endian and a big-endian u16.
#define NETWORK(n) __builtin_bswap16(n)

// These constants must agree with package packet.
enum { WORDS = 352, MAX_SLOTS = 64, MAGIC = 'A' | 'S' << 8 };
enum { KIND_ADD = 1, KIND_ADD_AND_ANSWER = 2, KIND_ANSWER = 3 };

// A packet is an Ethernet frame with IPv4 and UDP headers, and Assay's own. The words of a gradient follow it.
struct __attribute__((packed, aligned(2))) packet {
  u16 to_mac[3], from_mac[3], ether_type;
  union __attribute__((packed)) {
    struct __attribute__((packed)) {
      u8 version_and_length, service;
      u16 length, id, fragment;
      u8 time_to_live, protocol;
      u16 checksum;
      u32 from, to;
    };
    u16 halves[10];
  } ip;
  u16 from_port, to_port, udp_length, udp_checksum;
  u16 magic;
  u8 kind, slot;
  u32 cell;
  u64 token;
};
enum { ETHERNET_BYTES = 14, IP_BYTES = 20, IPV4 = 0x0800, PLAIN_IPV4_HEADER = 0x45, UDP = 17, FRAGMENTED = 0x3fff };

// A cell holds the sum of one packet from each slot. It must agree with the type of that name in pool.go.
struct cell {
  u64 lock;     // 1 while this program or the relay uses the cell
  u64 token;    // the token of the bucket that has the cell, or 0 if the cell is free
  u64 counted;  // a bit for each slot that is in the sum; while it is 0, sum holds nothing
  u64 refused;  // a bit for each slot whose packets no longer count
  u32 sum[WORDS];
};

// An endpoint is where the relay listens, in network byte order. An address of 0 stands for any.
struct endpoint {
  u32 address;
  u16 port, unused;
};

// These are the outcomes that are counted. They must agree with Outcomes in xdp.go.
enum { SUMMED, REPEATED, CONTENDED, FOREIGN, OUTCOMES };

struct map cells SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct cell), 1, MAP_MMAPABLE};  // The loader sizes it.
struct map endpoint SECTION("maps") = {MAP_ARRAY, 4, sizeof(struct endpoint), 1, 0};
struct map counts SECTION("maps") = {MAP_PERCPU_ARRAY, 4, sizeof(u64), OUTCOMES, 0};

#define INLINE static inline __attribute__((always_inline))

INLINE void count(u32 outcome) {
  u64 *n = map_lookup(&counts, &outcome);
  if (n) ++*n;
}

// is_for_relay reports whether a packet is a whole UDP datagram to the relay's address and port.
INLINE int is_for_relay(const struct packet *p) {
  u32 first = 0;
  const struct endpoint *relay = map_lookup(&endpoint, &first);
  return relay && p->ether_type == NETWORK(IPV4) && p->ip.version_and_length == PLAIN_IPV4_HEADER &&
         p->ip.protocol == UDP && !(p->ip.fragment & NETWORK(FRAGMENTED)) && p->to_port == relay->port &&
         (!relay->address || p->ip.to == relay->address);
}

// add adds a packet's words to its cell, unless they were added before, and returns the outcome.
INLINE u32 add(const struct packet *p, const u32 *words) {
  u32 index = p->cell, outcome = SUMMED;
  u64 token = p->token;
  struct cell *c = map_lookup(&cells, &index);
  // The token is compared before the lock is taken too, so that a stranger's packets cannot contend for a cell.
  if (!c || !token || c->token != token || p->slot >= MAX_SLOTS) return FOREIGN;
  u64 bit = 1ull << p->slot;
  // An XDP program cannot wait. The worker sends the packet again when it learns that it is missing.
  if (__sync_val_compare_and_swap(&c->lock, 0, 1)) return CONTENDED;
  if (c->token != token) {
    outcome = FOREIGN;
  } else if ((c->counted | c->refused) & bit) {
    outcome = REPEATED;
  } else if (c->counted) {
#pragma unroll
    for (int i = 0; i < WORDS; i++) c->sum[i] += words[i];
  } else {
#pragma unroll
    for (int i = 0; i < WORDS; i++) c->sum[i] = words[i];
  }
  if (outcome == SUMMED) c->counted |= bit;
  __sync_lock_test_and_set(&c->lock, 0);
  return outcome;
}

#define SWAP(type, a, b) \
  do {                   \
    type was = a;        \
    a = b;               \
    b = was;             \
  } while (0)

// turn_around makes a packet's headers into those of its answer, which has no words.
INLINE void turn_around(struct packet *p) {
#pragma unroll
  for (int i = 0; i < 3; i++) SWAP(u16, p->to_mac[i], p->from_mac[i]);
  SWAP(u32, p->ip.to, p->ip.from);
  SWAP(u16, p->to_port, p->from_port);
  p->kind = KIND_ANSWER;
  p->udp_length = NETWORK(sizeof *p - ETHERNET_BYTES - IP_BYTES);
  p->udp_checksum = 0;  // Over IPv4, 0 stands for no checksum.
  p->ip.length = NETWORK(sizeof *p - ETHERNET_BYTES);
  p->ip.time_to_live = 64;
  p->ip.checksum = 0;
  u32 sum = 0;
#pragma unroll
  for (int i = 0; i < IP_BYTES / 2; i++) sum += p->ip.halves[i];
  sum = (sum & 0xffff) + (sum >> 16);
  p->ip.checksum = ~(sum + (sum >> 16));
}

SECTION("xdp") int sum(struct context *context) {
  struct packet *p = (void *)(long)context->data;
  void *end = (void *)(long)context->data_end;
  const u32 *words = (void *)(p + 1);
  if ((void *)words > end || !is_for_relay(p) || p->magic != MAGIC) return XDP_PASS;

  u32 outcome = FOREIGN;
  u16 whole = sizeof *p - ETHERNET_BYTES - IP_BYTES + 4 * WORDS;
  int adds = p->kind == KIND_ADD || p->kind == KIND_ADD_AND_ANSWER;
  if ((void *)(words + WORDS) <= end && p->udp_length == NETWORK(whole) && adds) outcome = add(p, words);
  count(outcome);
  if (outcome == FOREIGN || p->kind != KIND_ADD_AND_ANSWER) return XDP_DROP;
  turn_around(p);
  return adjust_tail(context, -4 * WORDS) ? XDP_DROP : XDP_TX;
}
