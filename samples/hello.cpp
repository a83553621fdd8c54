#include <iostream>
#include <stdexcept>
#include <string>

int main(int argc, char **argv)
{
    try {
        throw std::runtime_error(argc > 1 ? argv[1] : "sandbox");
    } catch (const std::exception &caught) {
        std::cout << "Hello, " << caught.what() << "!\n";
    }
}
