"""What every interface calls. Nothing here prints, speaks HTTP or draws a card."""
