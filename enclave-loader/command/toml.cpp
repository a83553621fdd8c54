// occlum-load-toml: reads TOML on standard input for config.c, and prints a record for each value.
//
// A record is five fields that each end in a NUL: the line, the shape, the type, the key and the
// value. The shape is "value", "array" or "table" for what the key holds, and last "end" or
// "error". A table's member has NAME=VALUE as its value. An array or table starts with one of type
// "none".
#include <toml++/toml.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

namespace {

constexpr size_t largest_file = 1 << 20;

void print(size_t line, std::string_view shape, std::string_view type, std::string_view key,
           std::string_view value)
{
    std::printf("%zu%c", line, 0);
    for (std::string_view field : {shape, type, key, value}) {
        std::fwrite(field.data(), 1, field.size(), stdout);
        std::putchar(0);
    }
}

[[noreturn]] void fail(size_t line, std::string_view message)
{
    print(line, "error", "", "", message);
    std::exit(1);
}

void print_node(const toml::node &node, const char *shape, std::string_view key, std::string value)
{
    const char *type = "other";
    if (auto text = node.as_string())
        type = "string", value += text->get();
    else if (auto number = node.as_integer())
        type = "integer", value += std::to_string(number->get());
    else if (auto flag = node.as_boolean())
        type = "boolean", value += flag->get() ? "true" : "false";
    if (value.find('\0') != value.npos)
        fail(node.source().begin.line, "a value cannot hold a NUL");
    print(node.source().begin.line, shape, type, key, value);
}

void print_key(const toml::key &key, const toml::node &node)
{
    const size_t line = key.source().begin.line;
    if (key.str().find('\0') != key.str().npos)
        fail(line, "a key cannot hold a NUL");
    if (auto array = node.as_array()) {
        print(line, "array", "none", key, "");
        for (auto &element : *array)
            print_node(element, "array", key, "");
    } else if (auto table = node.as_table()) {
        print(line, "table", "none", key, "");
        for (auto &[name, member] : *table) {
            if (name.str().find('=') != name.str().npos)
                fail(name.source().begin.line, "a name cannot hold =");
            print_node(member, "table", key, std::string(name.str()) + "=");
        }
    } else {
        print_node(node, "value", key, "");
    }
}

} // namespace

int main()
{
    std::string text(largest_file + 1, 0);
    text.resize(std::fread(text.data(), 1, text.size(), stdin));
    if (std::ferror(stdin))
        fail(0, std::strerror(errno));
    if (text.size() > largest_file)
        fail(0, "it is larger than 1 MiB");
    try {
        const toml::table file = toml::parse(text);
        for (auto &[key, node] : file)
            print_key(key, node);
    } catch (const toml::parse_error &error) {
        fail(error.source().begin.line, error.description());
    }
    print(0, "end", "", "", "");
}
