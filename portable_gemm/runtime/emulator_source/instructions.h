// Matrix instructions. The lane formulas here follow the vendors' descriptions and share nothing
// with the rows in the target files: a wrong row must not be able to pass its own test.

#include <sstream>
#include <string>

enum class Type { F16, BF16, TF32, F32, F64, S8, U8, S32, S4, U4, B1, E4M3, E5M2, E4M3FNUZ };

static int bits_of(Type type) {
  constexpr int BITS[] = {16, 16, 32, 32, 64, 8, 8, 32, 4, 4, 1, 8, 8, 8};
  return BITS[int(type)];
}

// Reads `count` elements into places[0], places[1], ... of `to`.
template <class Value>
static void decode(Type type, const void* from, int count, const int* places, Value* to) {
  const auto each = [&](auto stored, auto value_of) {
    for (int i = 0; i < count; ++i) {
      to[places[i]] = value_of(static_cast<const decltype(stored)*>(from)[i]);
    }
  };
  const auto itself = [](auto value) { return value; };
  const auto each_packed = [&](int bits, int sign) {
    for (int i = 0; i < count; ++i) {
      const int value =
          static_cast<const uint8_t*>(from)[i * bits / 8] >> i * bits % 8 & (1 << bits) - 1;
      to[places[i]] = (value ^ sign) - sign;
    }
  };
  switch (type) {
    case Type::S4: return each_packed(4, 8);
    case Type::U4: return each_packed(4, 0);
    case Type::B1: return each_packed(1, 0);
    case Type::F64: return each(double(), itself);
    case Type::F16: return each(uint16_t(), [](uint16_t bits) { return half_value(bits); });
    case Type::BF16:
      return each(uint16_t(), [](uint32_t bits) { return same_bits<float>(bits << 16); });
    // The hardware ignores the low bits; it does not round them.
    case Type::TF32:
      return each(uint32_t(), [](uint32_t bits) { return same_bits<float>(bits & ~0x1fffu); });
    case Type::E4M3: return each(uint8_t(), [](uint8_t x) { return x % 128 == 127 ? NAN : e4m3_value(x, 7); });
    case Type::E4M3FNUZ: return each(uint8_t(), [](uint8_t x) { return x == 128 ? NAN : e4m3_value(x, 8); });
    case Type::E5M2: return each(uint8_t(), [](uint8_t x) { return half_value(x << 8); });
    case Type::F32: return each(float(), itself);
    case Type::S8: return each(int8_t(), itself);
    case Type::U8: return each(uint8_t(), itself);
    case Type::S32: return each(int32_t(), itself);
  }
}

struct Cell { int row, column, product = 0; };

struct Instruction {
  std::string family;
  int m = 0, n = 0, k = 0, lanes = 32;
  int products = 1;  // Volta's instruction is four separate products.
  std::vector<std::string> layouts;  // Of A and B, as PTX writes them: row or col.
  Type sum_type, a_type, b_type;
  // For each lane and element in turn, its place in row-major matrices, one for each product.
  std::vector<int> a_places, b_places, sum_places;

  bool is_volta() const { return family == "mma" && m == 8 && k == 4 && a_type == Type::F16; }
  int in_register() const { return std::max(32 / bits_of(a_type), 1); }

  bool is_ptx() const { return family == "mma" || family == "wgmma"; }
  int copies() const {  // Of A and B, in a wave.
    return family == "rdna3" || (family == "wmma" && a_type == Type::F16) ? 2 : 1;
  }

  // wmma's layouts are unspecified. These are unlike any card's, and differ by operand and by form.
  Cell scattered(int lane, int i, int rows, int columns, int odd) const {
    const int place = ((i * lanes + lane) * odd + odd / 2) % (rows * columns);
    return {place / columns, place % columns};
  }

  // On AMD's and Hygon's, lanes take A's rows or B's columns in turn, and each lap has its own k.
  int k_in_lap(int lap, int i) const {
    if (family == "rdna3") return i;
    if (family == "rdna4" && bits_of(a_type) == 16) return i / 4 * 8 + lap * 4 + i % 4;
    return lap * (k * m / lanes) + i;
  }

  Cell a_cell(int lane, int i) const {
    if (family == "wmma") return scattered(lane, i, m, k, layouts[0] == "row" ? 37 : 11);
    if (!is_ptx()) return {lane % m, k_in_lap(lane / m, i)};
    if (is_volta() && layouts[0] == "col") return {i + lane / 16 * 4, lane % 4, lane / 4 % 4};
    if (is_volta()) return {lane % 4 + lane / 16 * 4, i, lane / 4 % 4};
    const int per = in_register(), reg = i / per, row_halves = std::min(m / 8, 2);
    const int row = family == "wgmma" ? lane / 32 * 16 + lane % 32 / 4 : lane / 4;
    return {row + reg % row_halves * 8, lane % 4 * per + i % per + reg / row_halves * 4 * per};
  }

  Cell b_cell(int lane, int i) const {
    if (family == "wmma") return scattered(lane, i, k, n, layouts[1] == "row" ? 53 : 19);
    if (!is_ptx()) return {k_in_lap(lane / n, i), lane % n};
    if (is_volta() && layouts[1] == "row") return {lane % 4, i + lane / 16 * 4, lane / 4 % 4};
    if (is_volta()) return {i, lane % 4 + lane / 16 * 4, lane / 4 % 4};
    const int per = in_register();
    return {lane % 4 * per + i % per + i / per * 4 * per, lane / 4};
  }

  Cell sum_cell(int lane, int i) const {
    if (family == "wmma") return scattered(lane, i, m, n, 29);
    if (family == "mmac") return {lane % 16, lane / 16 + 4 * i};
    if (family == "rdna3") return {2 * i + lane / 16, lane % 16};
    if (family == "rdna4") return {lane / 16 * 8 + i, lane % 16};
    if (family == "mfma" && m == 32) return {i / 4 * 8 + lane / 32 * 4 + i % 4, lane % 32};
    if (family == "mfma" && sum_type == Type::F64) return {lane / 16 + 4 * i, lane % 16};
    if (is_volta() && sum_type == Type::F16) return {lane % 4 + lane / 16 * 4, i, lane / 4 % 4};
    if (family == "mfma") return {lane / 16 * 4 + i, lane % 16};
    if (is_volta())
      return {(lane & 1) + (i & 2) + lane / 16 * 4, (i & 4) + (lane & 2) + (i & 1), lane / 4 % 4};
    return {lane / 32 * 16 + lane % 32 / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2};
  }

  std::vector<int> places(int rows, int columns, Cell (Instruction::*cell_of)(int, int) const,
                          int times = 1) const {
    std::vector<int> result;
    for (int lane = 0; lane < lanes; ++lane) {
      for (int i = 0; i < times * products * rows * columns / lanes; ++i) {
        const Cell cell = (this->*cell_of)(lane, i);
        result.push_back((cell.product * rows + cell.row) * columns + cell.column);
      }
    }
    return result;
  }
};

// The result lives as long as the kernel that asked for it, which is for good.
const void* pg_emu_find_instruction(const char* name) {
  static const std::map<std::string, Type> type_names = {
      {"f16", Type::F16}, {"bf16", Type::BF16}, {"tf32", Type::TF32}, {"f32", Type::F32},
      {"s8", Type::S8},   {"u8", Type::U8},     {"s32", Type::S32},   {"f64", Type::F64},
      {"s4", Type::S4},   {"u4", Type::U4},     {"b1", Type::B1},     {"e4m3", Type::E4M3},
      {"e5m2", Type::E5M2}, {"e4m3fnuz", Type::E4M3FNUZ}};
  Instruction* found = new Instruction;
  std::vector<Type> types;
  std::istringstream words(name);
  std::getline(words, found->family, '.');
  for (std::string word; std::getline(words, word, '.');) {
    if (type_names.count(word)) types.push_back(type_names.at(word));
    else if (word == "row" || word == "col") found->layouts.push_back(word);
    else sscanf(word.c_str(), "m%dn%dk%d", &found->m, &found->n, &found->k);
  }
  if (found->family == "wmma" && types.size() == 2) types = {types[0], Type::F16, Type::F16};
  if (types.size() < 3 || !found->k) return nullptr;
  found->sum_type = types[0], found->a_type = types[1], found->b_type = types[2];
  const bool is_wide = found->family == "mfma" || found->family == "mmac";
  found->lanes = found->family == "wgmma" ? WARPGROUP : is_wide ? 64 : 32;
  found->products = found->is_volta() ? 4 : 1;
  found->sum_places = found->places(found->m, found->n, &Instruction::sum_cell);
  found->a_places = found->places(found->m, found->k, &Instruction::a_cell, found->copies());
  if (found->lanes != WARPGROUP) {
    found->b_places = found->places(found->k, found->n, &Instruction::b_cell, found->copies());
  }
  return found;
}

// Adds row-major a times b to the lanes' sums. Integers are unsigned here, so that they wrap.
template <class Value>
static void add_product(const Instruction& op, const Value* a, const Value* b, Fiber* lanes,
                        Value* d) {
  constexpr int STRIP = 8;  // Every n is a multiple of this, and a fixed length vectorises.
  for (int row = 0; row < op.products * op.m; ++row) {
    const Value* own_b = b + row / op.m * op.k * op.n;
    for (int first = 0; first < op.n; first += STRIP) {
      Value strip[STRIP] = {};
      for (int k = 0; k < op.k; ++k) {
        const Value left = a[row * op.k + k], *right = own_b + k * op.n + first;
        if (op.a_type == Type::B1) for (int j = 0; j < STRIP; ++j) strip[j] += left != right[j];
        else for (int j = 0; j < STRIP; ++j) strip[j] += left * right[j];
      }
      memcpy(d + row * op.n + first, strip, sizeof strip);
    }
  }
  const int count = op.sum_places.size() / op.lanes;
  for (int lane = 0; lane < op.lanes; ++lane) {
    Value* sums = static_cast<Value*>(lanes[lane].out);
    uint16_t* halves = static_cast<uint16_t*>(lanes[lane].out);
    for (int i = 0; i < count; ++i) {
      const Value product = d[op.sum_places[lane * count + i]];
      if (op.sum_type == Type::F16)
        halves[i] = pg_emu_float_to_half(half_value(halves[i]) + product);
      else sums[i] += product;
      if constexpr (std::is_same_v<Value, float>) {  // As Ada's and Hopper's fp8 is reported to.
        if (op.is_ptx() && bits_of(op.a_type) == 8) sums[i] = in_14_bits(sums[i]);
      }
    }
  }
}

template <class Value>
static void multiply_registers(const Instruction& op, Fiber* lanes) {
  constexpr int MOST = 4096;
  Value a[MOST], b[MOST], d[MOST];
  const int a_count = op.a_places.size() / op.lanes, b_count = op.b_places.size() / op.lanes;
  for (int lane = 0; lane < op.lanes; ++lane) {
    decode(op.a_type, lanes[lane].in_a, a_count, &op.a_places[lane * a_count], a);
    decode(op.b_type, lanes[lane].in_b, b_count, &op.b_places[lane * b_count], b);
  }
  add_product(op, a, b, lanes, d);
}

static void check_copies(const Instruction& op, const Fiber* lanes) {
  const int half = op.lanes / 2, bytes = op.k * bits_of(op.a_type) / 8;
  for (const Fiber* lane = lanes; lane < lanes + half; ++lane) {
    if (memcmp(lane->in_a, lane[half].in_a, bytes) || memcmp(lane->in_b, lane[half].in_b, bytes))
      fail("lane %d must repeat the A and B of lane %d", int(lane[half].lane), int(lane->lane));
  }
}

void pg_emu_multiply(const void* instruction, void* sums, const void* a, const void* b) {
  const Instruction* op = static_cast<const Instruction*>(instruction);
  if (!op || op->lanes != machine->launch.wave_size) fail("no such instruction for this wave size");
  Fiber& fiber = self();
  fiber.out = sums, fiber.in_a = a, fiber.in_b = b;
  wave_collective([&](Fiber* lanes) {
    if (op->family == "rdna3") check_copies(*op, lanes);
    if (op->sum_type == Type::S32) multiply_registers<uint32_t>(*op, lanes);
    else if (op->sum_type == Type::F64) multiply_registers<double>(*op, lanes);
    else multiply_registers<float>(*op, lanes);
  });
}
