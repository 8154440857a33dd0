"""SAN's style half: styled data sets, the discovery of hidden styles, and CycleGAN between them."""
