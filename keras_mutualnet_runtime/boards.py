"""Microcontroller boards as ready budgets."""

import dataclasses

from .budgets import Budget

_KIB = 1024
FIRMWARE_FLASH_BYTES = 128 * _KIB
FIRMWARE_RAM_BYTES = 32 * _KIB


@dataclasses.dataclass(frozen=True)
class Board:
    """A board's memories, as its data sheet gives them.

    Attributes:
        chip: The microcontroller.
        flash_bytes: The flash that holds the program.
        ram_bytes: The largest block of RAM, since an arena must be in one piece.
    """

    chip: str
    flash_bytes: int
    ram_bytes: int


BOARDS = {
    "nucleo_f411re": Board("STM32F411RE", 512 * _KIB, 128 * _KIB),
    "nano_33_ble": Board("nRF52840", 1024 * _KIB, 256 * _KIB),
    "pico": Board("RP2040", 2048 * _KIB, 264 * _KIB),
    "stm32f746g_disco": Board("STM32F746NG", 1024 * _KIB, 320 * _KIB),
    "nucleo_h743zi": Board("STM32H743ZI", 2048 * _KIB, 512 * _KIB),
    "pico_2": Board("RP2350", 4096 * _KIB, 520 * _KIB),
}


def board(
    name: str, firmware_flash_bytes: int = FIRMWARE_FLASH_BYTES, firmware_ram_bytes: int = FIRMWARE_RAM_BYTES
) -> Budget:
    """What a board leaves for the model once the runtime and your program have their share.

    >>> board("nano_33_ble").max_ram_bytes
    229376
    """
    if name not in BOARDS:
        raise ValueError(f"Unknown board {name!r}. Give flash and RAM limits, or one of: {', '.join(BOARDS)}")
    return Budget(
        max_flash_bytes=BOARDS[name].flash_bytes - firmware_flash_bytes,
        max_ram_bytes=BOARDS[name].ram_bytes - firmware_ram_bytes,
    )
